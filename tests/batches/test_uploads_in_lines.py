"""A short line can name a large upload, which the gateway then holds for as long as the line runs."""

import time

from tests.batches import support
from tests.support.asking import endless
from tests.support.waiting import eventually


def test_named_uploads_count_towards_a_batchs_memory(site_in):
    site = site_in("embedded")
    client = site.client(site.new_key())
    file = client.files.create(file=("a.pdf", b"%PDF-" + bytes(17 * 2**20)), purpose="user_data")
    body = endless(ignore_eos=True)
    earlier = {"role": "user", "content": [{"type": "file", "file": {"file_id": file.id}}]}
    body["messages"] = [earlier, {"role": "assistant", "content": "Yes."}, *body["messages"]]
    batch = support.start(client, support.jsonl([body] * 6))

    def running():
        query = "SELECT id FROM records_request WHERE user_id = ? AND status = 'running'"
        return len(site.sql(query, support.owner_of(site, batch)))

    eventually(lambda: running() >= 2)
    time.sleep(1)  # For any further lines to start.
    assert running() <= 2
    client.batches.cancel(batch.id)
    support.ended(client, batch)
    client.files.delete(file.id)
