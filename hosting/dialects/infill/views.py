"""`POST /infill`."""

from hosting.dialects.infill.reader import InfillDialect
from hosting.dialects.infill.shapes import Infill, InfillRequest
from hosting.transport.operations import Operation
from hosting.transport.views import GenerationView


class InfillView(GenerationView):
    dialect = InfillDialect()
    operations = {
        "post": Operation(
            "infill", "Fill a gap in code", Infill, InfillRequest, frame=Infill, usual_fields=("model",)
        )
    }
