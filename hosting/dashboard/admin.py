"""What the admin site manages. The URLs import this, so that a command starts without the pages."""

from django.contrib.admin import site

from hosting.accounts.models import ApiKey, Team, User
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.dashboard.catalog.admin import ServedModelAdmin
from hosting.dashboard.people.keys import ApiKeyAdmin
from hosting.dashboard.people.teams import TeamAdmin
from hosting.dashboard.people.users import UserAdmin
from hosting.dashboard.records.audit import EntryAdmin
from hosting.dashboard.records.failures import ParserFailureAdmin
from hosting.dashboard.records.refusals import RefusalAdmin
from hosting.dashboard.records.requests import RequestAdmin
from hosting.records.models import ParserFailure, Refusal, Request

site.register(Request, RequestAdmin)
site.register(Refusal, RefusalAdmin)
site.register(ParserFailure, ParserFailureAdmin)
site.register(ServedModel, ServedModelAdmin)
site.register(User, UserAdmin)
site.register(Team, TeamAdmin)
site.register(ApiKey, ApiKeyAdmin)
site.register(Entry, EntryAdmin)

urls = site.urls
