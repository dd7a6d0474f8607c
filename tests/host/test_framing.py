import pytest

from inference.events import Content, Done, Step
from inference.host.process import take_reports
from inference.pipe import Report, frame

REPORTS = [Report([Step("a#1", 0, 0, 7, "é", (Content("é"),))]), Report([]), Report([Done("a#1")])]


@pytest.mark.parametrize("size", [1, 3, 50, 1000])
def test_where_a_read_ends_changes_nothing(size):
    data = b"".join(map(frame, REPORTS))
    buffer, reports = bytearray(), []
    for start in range(0, len(data), size):
        buffer += data[start : start + size]
        reports += take_reports(buffer)
    assert (reports, buffer) == (REPORTS, b"")
