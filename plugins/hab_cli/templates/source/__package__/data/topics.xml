<!-- Synthetic and model-written. -->
<topics>
  <topic number="1">
    A 52-year-old man has had gout for 6 years, with three flares in the past year despite allopurinol 300 mg daily.
    Serum urate is 7.9 mg/dL. He has no tophi, normal kidney function, no other illness and no allergies.
  </topic>
</topics>
