"""Installs the dashboard, and makes its site the project's admin site."""

from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps
from django.db import transaction

from hosting.core.environment import sso_settings


class DashboardConfig(AppConfig):
    name = "hosting.dashboard"
    default = True

    def ready(self) -> None:
        from hosting.dashboard.access import throttle
        from hosting.dashboard.capacity import sampling
        from hosting.dashboard.overview import tallies
        from hosting.gateway.service import gateway
        from hosting.records.signals import expiry_due, requests_closed, requests_refused

        sampler = sampling.Sampler()
        requests_closed.connect(transaction.atomic(tallies.add_requests), weak=False)
        requests_refused.connect(transaction.atomic(tallies.add_refusals), weak=False)
        requests_closed.connect(sampler.add_requests, weak=False)
        gateway.chores.append(sampler.run)
        expiry_due.connect(sampling.expire)
        expiry_due.connect(tallies.expire)
        expiry_due.connect(throttle.expire)
        if sso_settings.issuer:
            from hosting.dashboard.access.sso import rechecks

            gateway.chores.append(rechecks.run)


class SiteConfig(admin_apps.SimpleAdminConfig):
    """Without discovery, which would bring in Django's groups: there are only admins and members."""

    default = False
    default_site = "hosting.dashboard.site.Site"
