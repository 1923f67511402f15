<!-- Synthetic and model-written: this trial does not exist. -->
<clinical_study>
  <id_info><nct_id>NCT92735016</nct_id></id_info>
  <brief_title>Raising the Dose of Allopurinol to a Urate Target</brief_title>
  <condition>Gout</condition>
  <eligibility>
    <criteria><textblock>
      Inclusion Criteria: Gout with serum urate above 6 mg/dL on allopurinol.
      Exclusion Criteria: Severe kidney disease.
    </textblock></criteria>
    <gender>All</gender>
    <minimum_age>18 Years</minimum_age>
  </eligibility>
</clinical_study>
