<!-- Synthetic and model-written: this trial does not exist. -->
<clinical_study>
  <id_info><nct_id>NCT94062391</nct_id></id_info>
  <brief_title>Aquatic Exercise for Knee Osteoarthritis</brief_title>
  <condition>Osteoarthritis</condition>
  <eligibility>
    <criteria><textblock>
      Inclusion Criteria: Knee osteoarthritis on radiographs.
      Exclusion Criteria: Knee replacement.
    </textblock></criteria>
    <gender>All</gender>
    <minimum_age>45 Years</minimum_age>
  </eligibility>
</clinical_study>
