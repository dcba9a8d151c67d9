"""`cdc.yaml` as typed models."""
