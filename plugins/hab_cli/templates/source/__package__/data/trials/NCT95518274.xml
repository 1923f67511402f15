<!-- Synthetic and model-written: this trial does not exist. -->
<clinical_study>
  <id_info><nct_id>NCT95518274</nct_id></id_info>
  <brief_title>Nurse-Led Care for Recurrent Gout</brief_title>
  <condition>Gout</condition>
  <eligibility>
    <criteria><textblock>
      Inclusion Criteria: Two or more gout flares in the past year.
      Exclusion Criteria: Dialysis.
    </textblock></criteria>
    <gender>All</gender>
    <minimum_age>21 Years</minimum_age>
  </eligibility>
</clinical_study>
