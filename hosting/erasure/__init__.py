"""Erasing a person: their text, name and address leave every table, and then the database's files.

- The rows change in one transaction, so a person is erased wholly or not at all. Totals stay, without a name.
- Deleting the user's row destroys the secret of their prefix caches, and ends their running work.
- The files are wiped afterwards. Until that has worked the audit entry says so, and gateways try again.
"""
