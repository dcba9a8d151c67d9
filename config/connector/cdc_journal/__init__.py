"""An example connector, for `journal://<path>`. See docs/connectors.md."""

from cdc_journal.connector import JournalConnector

__all__ = ["JournalConnector"]
