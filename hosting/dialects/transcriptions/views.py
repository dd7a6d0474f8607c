"""`POST /v1/audio/transcriptions`."""

from hosting.dialects.transcriptions import shapes
from hosting.dialects.transcriptions.reader import TranscriptionsDialect, body_of
from hosting.gateway.dialect import Json
from hosting.gateway.refusals import Asked
from hosting.transport.forms import Form
from hosting.transport.in_flight import MAX_USER_BYTES
from hosting.transport.operations import Operation
from hosting.transport.request_body import BodyBound
from hosting.transport.views import GenerationView

_USAGE = "Send a multipart form with a `file` and a `model`: curl -F model=NAME -F file=@meeting.m4a"


class TranscriptionsView(GenerationView):
    dialect = TranscriptionsDialect()
    body_bound = BodyBound(
        MAX_USER_BYTES, "Compress the recording, as m4a or mp3, or have an admin raise RUSSET_MAX_BODY_MB."
    )
    operations = {
        "post": Operation(
            "createTranscription",
            "Turn speech into text",
            shapes.Transcription,
            shapes.TranscriptionForm,
            frame=shapes.TranscriptDelta | shapes.TranscriptDone,
            ends_with_done=True,
            body_type="multipart/form-data",
        )
    }

    def body(self) -> Json:
        form = Form(self.scope["content_type"], _USAGE)
        form.write(self.scope["body"])
        self.scope["body"] = b""  # A recording is large, and is about to be copied.
        form.close()
        body = body_of(form)
        self.scope["asked"] = Asked.by(body)
        return body
