"""Invented trial records in the registry's XML, with its line wrapping, and attempts that read many of them."""

import hab
from support.findings import derived
from support.records import conversation

NOTE = "The patient, number 1234567, is a 58-year-old woman. She has had an invented illness since March 3, 2020."
_RECORD = """\
<?xml version="1.0" encoding="UTF-8"?>
<clinical_study rank="{rank}">
  <download_date>The registry processed this data on April {day}, 2021</download_date>
  <link_text>Link to the current record.</link_text>
  <url>https://example.org/show/{id}</url>
  <org_study_id>{rank}-X</org_study_id>
  <brief_title>{title}</brief_title>
  <criteria>
        Exclusion Criteria:&#xD;
&#xD;
          -  Known allergy to drug {n} or to any of its&#xD;
             ingredients, or a "severe" illness with platelets &lt; 50 and age ≥ 80&#xD;
{more}  </criteria>
</clinical_study>
"""


def trial_id(n):
    return f"NCT9{n:07}"


def title(n):
    return f"A Study of Drug {n} in an Invented Illness"


def record(n, n_more_lines=0):
    more = "          -  Any other exclusion that the investigator sees fit to make&#xD;\n" * n_more_lines
    text = _RECORD.format(n=n, id=trial_id(n), title=title(n), rank=70_000 + n, day=1 + n % 28, more=more)
    return text.replace("\n", "\r\n")


def a_call_for_each(prompts, system="Is the patient eligible?"):
    """Independent calls. Only the seventh says yes."""
    return derived(
        ([hab.Message("system", system), hab.Message("user", prompt)], hab.Reply(text="Yes." if n == 7 else "No."))
        for n, prompt in enumerate(prompts, 1)
    )


def a_step_for_each(records):
    return conversation(*((f"cat {n}.xml", text) for n, text in enumerate(records, 1)))
