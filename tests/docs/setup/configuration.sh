stand_in import-results
rm "$JOBFIT_CONFIG"
