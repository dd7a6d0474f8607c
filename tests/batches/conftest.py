from tests.api import servers

site = servers.site
