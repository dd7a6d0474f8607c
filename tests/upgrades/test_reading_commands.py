"""Commands that only read, on a database that is behind the code whatever migrations there are today."""

from tests.support.deployment import Deployment


def test_they_set_up_a_new_data_folder(tmp_path):
    site = Deployment(tmp_path, {})
    assert site.run("keys", "list").stdout.split()[0] == "PREFIX"
    assert site.sql("SELECT * FROM accounts_apikey") == []
