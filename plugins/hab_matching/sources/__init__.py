"""Reading a source's patients, judgments and trial records, from a folder or from ClinicalTrials.gov."""

import functools

from hab.terminal import say

#: One command may open the same folder several times, and should not repeat its warnings.
say_once = functools.cache(say)
