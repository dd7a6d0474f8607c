// Tells the server the browser's time zone, in which it writes every time. Loaded by every page.
{
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const isStored = () => document.cookie.split("; ").includes(`russet_zone=${zone}`);
  if (!isStored()) {
    document.cookie = `russet_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
    addEventListener("DOMContentLoaded", () => {
      // Only pages that are safe to fetch again name their zone in this way.
      const shown = document.querySelector("[data-zone]")?.dataset.zone;
      if (shown && shown !== zone && isStored()) location.reload();
    });
  }
}
