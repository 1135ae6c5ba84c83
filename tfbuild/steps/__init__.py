"""Steps, which map each example to any number of others between the scan and the plan."""
