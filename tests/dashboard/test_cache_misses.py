import re

from django.utils.html import strip_tags


def rows(response):
    cells = (re.findall(r"<td.*?</td>", row, re.DOTALL) for row in response.text.split("<tr>"))
    return [[strip_tags(cell).strip() for cell in row] for row in cells if row]


def test_losses_are_summed_by_cause_client_and_user(as_admin, as_member, record, outsider):
    def miss(cause, tokens, **fields):
        record(cache_miss=cause, missed_tokens=tokens, missed_ms=tokens * 10, **fields)

    miss("history changed at message 3", 100, client="codex")
    miss("history changed at message 9", 200, client="codex", user=outsider)
    miss("evicted", 500)
    record()
    table = rows(as_admin.get("/admin/cache-misses/"))
    assert [[row[0], *row[2:4]] for row in table[:2]] == [
        ["evicted", "1", "500"],
        ["history changed", "2", "300"],
    ]
    assert [row[:3] for row in table[2:]] == [
        ["unnamed", "evicted", "500"],
        ["codex", "history changed", "300"],
        ["member", "evicted", "500"],
        ["", "history changed", "100"],
        ["outsider", "history changed", "200"],
    ]
    listed = as_admin.get("/admin/records/request/?period=24h&cache_miss=history+changed&client=codex")
    assert len(listed.context["cl"].result_list) == 2
    assert as_member.get("/admin/cache-misses/").status_code == 403
