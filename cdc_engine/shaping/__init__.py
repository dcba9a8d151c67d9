"""The table options, applied between any connector and staging, so that what they hide is never written."""
