<!-- Synthetic and model-written: this trial does not exist. -->
<clinical_study>
  <id_info><nct_id>NCT98841903</nct_id></id_info>
  <brief_title>A Low-Purine Diet Added to Urate-Lowering Therapy</brief_title>
  <condition>Gout</condition>
  <eligibility>
    <criteria><textblock>
      Inclusion Criteria: Gout treated with allopurinol or febuxostat.
      Exclusion Criteria: An eating disorder.
    </textblock></criteria>
    <gender>All</gender>
    <minimum_age>18 Years</minimum_age>
  </eligibility>
</clinical_study>
