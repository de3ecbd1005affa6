"""The templates, which escape every value, and the helpers that they all have."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from keepq.console import charts, formats
from keepq.http.app import CONSOLE
from keepq.services.sqs.drops import why_discarded

templates = Environment(
    loader=PackageLoader("keepq.console"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(
    number=formats.number,
    duration=formats.duration,
    moment=formats.moment,
    without_colours=formats.without_colours,
)
templates.globals.update(
    console=CONSOLE,
    queue_path=formats.queue_path,
    function_path=formats.function_path,
    mapping_path=formats.mapping_path,
    discarded_path=formats.discarded_path,
    why_discarded=why_discarded,
    sparkline=charts.sparkline,
)
