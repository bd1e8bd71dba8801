package MasterHA::Http::Style;
use v5.26;
use warnings;

use Exporter 'import';

our @EXPORT_OK = qw(STYLE);

use constant STYLE => <<'CSS';
:root {
  color-scheme: light dark;
  --page: #f3f4f6; --card: #fff; --ink: #1b2230; --quiet: #586174; --line: #d5d9e0; --link: #1d55b5;
  --good: #17693a; --good-fill: #e3f5e9; --warn: #7d5200; --warn-fill: #fdf1d3;
  --bad: #ac1f1f; --bad-fill: #fde6e4; --bar: #c4d6f5; --bar-2: #9dbbee;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151b; --card: #1c212b; --ink: #e5e8ee; --quiet: #a0a9ba; --line: #39414f; --link: #8db6ff;
    --good: #7cd99d; --good-fill: #173324; --warn: #f1c566; --warn-fill: #3a2e12;
    --bad: #ff9a92; --bad-fill: #411d1d; --bar: #2b4470; --bar-2: #3a5c98;
  }
}
.good { --tone: var(--good); --fill: var(--good-fill) }
.warn { --tone: var(--warn); --fill: var(--warn-fill) }
.bad  { --tone: var(--bad); --fill: var(--bad-fill) }
.idle { --tone: var(--quiet); --fill: var(--page) }

body { max-width: 1080px; margin: 0 auto; padding: 16px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
header { display: flex; flex-wrap: wrap; align-items: baseline; justify-content: space-between; gap: 0 16px }
section { margin: 14px 0; padding: 16px 20px; background: var(--card); border: 1px solid var(--line); border-radius: 8px }
article { padding: 10px 0; border-top: 1px solid var(--line) }
h1, h2, h3, p { margin: 0 }
h1 { font-size: 22px }
h1 a { color: inherit; text-decoration: none }
h2 { font-size: 19px }
h3 { margin: 14px 0 6px; font-size: 15px }
a { color: var(--link) }
.quiet { margin-top: 2px; color: var(--quiet); font-size: 13px }
.name { font-family: ui-monospace, monospace; font-size: 14px }
.wide { margin: 10px 0; overflow-x: auto }
.badge { display: inline-block; padding: 1px 9px; border-radius: 11px; background: var(--fill); color: var(--tone);
  font-size: 13px; font-weight: 600; vertical-align: 1px }

.headline { margin: 8px 0 4px; padding: 8px 14px; border-radius: 6px; background: var(--fill); color: var(--tone);
  font-size: 18px; font-weight: 700 }
.headline.bad { background: #b42323; color: #fff }

/* A browser that is asleep or stuck on the reload must not go on showing green. */
#outdated { position: fixed; inset: 0; z-index: 1; padding: 40vh 20px 0; background: var(--page); color: var(--bad); opacity: .93;
  font-size: 20px; font-weight: 700; text-align: center; visibility: hidden; animation: outdated 0s 30s forwards }
@keyframes outdated { to { visibility: visible } }

table { width: 100%; border-collapse: collapse; font-size: 14px; overflow-wrap: break-word }
th { color: var(--quiet); font-size: 13px; text-align: left; white-space: nowrap }
td.empty { color: var(--quiet) }
th, td { padding: 5px 16px 5px 0 }
td { border-top: 1px solid var(--line) }

.findings { margin: 0; padding: 0; list-style: none; font-size: 14px }
.findings li { margin: 6px 0; padding: 4px 10px; border-left: 3px solid var(--tone); background: var(--fill) }
.findings b { margin-right: 4px; color: var(--tone) }

.winner { color: var(--tone); font-weight: 600 }
.protections { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 420px), 1fr)); gap: 4px 20px; margin: 8px 0 0;
  padding: 0; list-style: none; font-size: 14px }
.protections li { display: flex; gap: 8px; align-items: baseline }
.protections .badge { flex: none; min-width: 4.6em; text-align: center }

svg { display: block; max-width: 100% }
svg path { fill: none; stroke: var(--quiet); stroke-width: 1.5 }
svg path.broken { stroke: var(--bad); stroke-dasharray: 4 3 }
.server rect { fill: var(--fill); stroke: var(--tone) }
.server.master rect { stroke-width: 3 }
.server .name { fill: var(--ink); font-weight: 700 }

.timeline { display: flex; height: 22px; margin: 8px 0 4px; overflow: hidden; border-radius: 4px; font-size: 12px; line-height: 22px }
.timeline span { flex-basis: 0; min-width: 1px; overflow: hidden; background: var(--bar); text-align: center; white-space: nowrap }
.timeline span:nth-child(even) { background: var(--bar-2) }
.steps { display: flex; flex-wrap: wrap; gap: 0 14px; margin: 0; padding: 0; list-style: none; color: var(--quiet); font-size: 12px }
.steps b { color: var(--ink); font-weight: 500 }

/* On a phone each row becomes a card. */
@media (max-width: 760px) {
  body { padding: 8px }
  section { padding: 12px }
  thead, td.empty, svg { display: none }
  table, tbody { display: block }
  tr { display: flex; flex-wrap: wrap; gap: 2px 12px; align-items: baseline; padding: 7px 0; border-top: 1px solid var(--line) }
  td { padding: 0; border: 0; overflow-wrap: anywhere }
  td.name { flex-basis: 100%; font-weight: 700 }
  .timeline { font-size: 0 }
  td:not(.name, [data-title=Role], [data-title=State], [data-title=Next], [data-title=Service], [data-title=Failover])::before {
    content: attr(data-title) " "; color: var(--quiet); font-size: 12px }
}
CSS

1;
