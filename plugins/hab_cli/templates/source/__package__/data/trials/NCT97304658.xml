<!-- Synthetic and model-written: this trial does not exist. -->
<clinical_study>
  <id_info><nct_id>NCT97304658</nct_id></id_info>
  <brief_title>Low-Dose Colchicine in Older Adults With Gout</brief_title>
  <condition>Gout</condition>
  <eligibility>
    <criteria><textblock>
      Inclusion Criteria: Gout for at least one year.
      Exclusion Criteria: Allergy to colchicine.
    </textblock></criteria>
    <gender>All</gender>
    <minimum_age>70 Years</minimum_age>
  </eligibility>
</clinical_study>
