"""What a coordinator and an edge share: giving orders to members, and taking in their replies."""
