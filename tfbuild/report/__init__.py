"""The HTML report: one self-contained page that shows what a dataset's shards hold."""

from tfbuild.report.write import write_report

__all__ = ["write_report"]
