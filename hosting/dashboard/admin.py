"""What the admin site manages."""

from django.contrib import admin

from hosting.accounts.models import ApiKey, Team, User
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.dashboard.catalog import ServedModelAdmin
from hosting.dashboard.people.keys import ApiKeyAdmin
from hosting.dashboard.people.teams import TeamAdmin
from hosting.dashboard.people.users import UserAdmin
from hosting.dashboard.records.audit import EntryAdmin
from hosting.dashboard.records.failures import ParserFailureAdmin
from hosting.dashboard.records.refusals import RefusalAdmin
from hosting.dashboard.records.requests import RequestAdmin
from hosting.records.models import ParserFailure, Refusal, Request

admin.site.register(Request, RequestAdmin)
admin.site.register(Refusal, RefusalAdmin)
admin.site.register(ParserFailure, ParserFailureAdmin)
admin.site.register(ServedModel, ServedModelAdmin)
admin.site.register(User, UserAdmin)
admin.site.register(Team, TeamAdmin)
admin.site.register(ApiKey, ApiKeyAdmin)
admin.site.register(Entry, EntryAdmin)
