<!-- Synthetic and model-written: this trial does not exist. -->
<clinical_study>
  <id_info><nct_id>NCT91180427</nct_id></id_info>
  <brief_title>Pegloticase for Tophaceous Gout</brief_title>
  <condition>Gout</condition>
  <eligibility>
    <criteria><textblock>
      Inclusion Criteria: Gout with at least one tophus.
      Exclusion Criteria: G6PD deficiency.
    </textblock></criteria>
    <gender>All</gender>
    <minimum_age>18 Years</minimum_age>
  </eligibility>
</clinical_study>
