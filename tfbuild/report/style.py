"""The page's style sheet, light and dark. `c0` to `c10` colour classes, and `s0` to `s7` splits."""

_CLASSES = (
    "#3d8bfd",
    "#f59f2f",
    "#2fbf8f",
    "#ee6a8a",
    "#a37cf0",
    "#e3cd3c",
    "#35c3de",
    "#c08a5c",
    "#8fc93a",
    "#e27fd6",
)
_SPLITS = ("#5468d4", "#3fb8c4", "#e8a33d", "#c66fb4", "#7aa84f", "#d9705c", "#8d93a8", "#a58a5a")
_PALETTE = "".join(
    f".{prefix}{at}{{--colour:{colour}}}"
    for prefix, colours in (("c", (*_CLASSES, "#9aa1ad")), ("s", _SPLITS))
    for at, colour in enumerate(colours)
)

STYLE = (
    _PALETTE
    + """
:root { color-scheme: light dark; --page: #f7f8fa; --card: #fff; --well: #eceef2; --line: #dfe2e8; --ink: #1a1e27;
  --soft: #5d6575; --accent: #4357c4; --good: #17734a; --good-back: #e3f4ea; --warn: #8a4b00; --warn-back: #fdeed3 }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151b; --card: #1a1e27; --well: #222733; --line: #2d3341; --ink: #e6e9ef;
    --soft: #9ba3b4; --accent: #93a4ff; --good: #72d6a2; --good-back: #152c22; --warn: #f5c273; --warn-back: #372a13 }
}
* { box-sizing: border-box; margin: 0 }
body { max-width: 1200px; margin: auto; padding: 32px 28px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif;
  font-variant-numeric: tabular-nums; overflow-wrap: anywhere; print-color-adjust: exact }
code { font: 12.5px ui-monospace, Menlo, Consolas, monospace }
a { color: var(--soft); text-decoration: none }
a:hover { color: var(--accent); text-decoration: underline }
h1 { font-size: 30px; line-height: 1.2; letter-spacing: -.02em }
h2 { font-size: 19px; letter-spacing: -.01em }
h3 { display: flex; gap: 8px; align-items: baseline; margin: 16px 0 7px; font-size: 14px }
h3 > span:last-child { color: var(--soft); font-weight: 400 }
section { margin-top: 34px; scroll-margin: 20px }
footer { margin-top: 44px; padding-top: 16px; border-top: 1px solid var(--line); color: var(--soft); font-size: 13px }
nav { display: flex; flex-wrap: wrap; gap: 2px 16px }
label { color: var(--soft); white-space: nowrap; cursor: pointer }
input { accent-color: var(--accent); vertical-align: -2px }
.note { margin-top: 2px; color: var(--soft) }
.top { display: flex; flex-wrap: wrap; gap: 6px 24px; justify-content: space-between; align-items: baseline }
.card, .scroll, .totals { background: var(--card); border: 1px solid var(--line); border-radius: 10px }
.card { padding: 14px }

.totals { display: flex; flex-wrap: wrap; gap: 14px 40px; align-items: center; margin-top: 18px; padding: 16px 22px;
  color: var(--soft) }
.totals > div > b { display: block; font-size: 26px; line-height: 1.15; letter-spacing: -.02em }
.totals b { color: var(--ink) }
.splits { flex: 1 1 260px }
.keys { display: flex; flex-wrap: wrap; gap: 2px 18px; margin-top: 9px }
.key { min-width: 0 }
.key i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 3px }
.key i, .bar i, .columns i { background: var(--colour) }
.bar { display: flex; gap: 1px; min-width: 2px; height: 12px; border-radius: 3px; overflow: hidden }
.findings { display: flex; flex-wrap: wrap; gap: 8px; margin-top: 12px; font-size: 13px }
.findings a { padding: 4px 12px; border-radius: 14px }
.findings a::before { margin-right: 6px; font-weight: 700 }
.good { background: var(--good-back); color: var(--good) }
.good::before { content: "\\2713" }
.warning { background: var(--warn-back); color: var(--warn) }
.warning::before { content: "!" }

.groups { display: grid; gap: 0 12px;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, calc(var(--across) * 160px)), 1fr)) }
.long { max-height: 85vh; margin-top: 8px; overflow-y: auto; border-block: 1px solid var(--line) }
.group { min-width: 0 }
.group h3 > *, figcaption > * { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.group h3 > span:last-child { flex: none }
.gallery { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(100%, 160px), 1fr)) }
figure { min-width: 0 }
figcaption { display: grid; margin-top: 4px; font-size: 12px; line-height: 1.35 }
figcaption span, .conflicts li span { color: var(--soft) }
.frame { position: relative; aspect-ratio: 4 / 3; background: var(--well); border-radius: 7px; overflow: hidden }
.picture { position: absolute; inset: 0; margin: auto;
  width: min(100%, var(--shape) * 75%); height: min(100%, 133.33% / var(--shape)) }
.picture img { display: block; width: 100%; height: 100% }
.box { position: absolute; border: 2px solid var(--colour); box-shadow: 0 0 0 .5px #0009 }
.box span { position: absolute; top: -2px; left: -2px; max-width: 120px; padding: 0 3px; background: var(--colour);
  color: #0b0d12; font-size: 9.5px; line-height: 12px; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.box .above { top: -13px }
.box .leftwards { left: auto; right: -2px }
body:has(#boxes:not(:checked)) .box { display: none }

.scroll { max-height: 560px; margin-top: 10px; overflow: auto }
table { width: 100%; border-spacing: 0 }
th, td { padding: 7px 14px; text-align: left }
th { position: sticky; top: 0; background: var(--card); color: var(--soft); font-size: 12.5px; font-weight: 500;
  border-bottom: 1px solid var(--line); white-space: nowrap }
tr + tr td { border-top: 1px solid var(--well) }
.number { width: 1%; text-align: right; white-space: nowrap }
.name { min-width: 130px }
.wide { width: 45%; min-width: 90px }
.zero { color: var(--warn) }

.pair { display: grid; gap: 0 16px; grid-template-columns: repeat(auto-fit, minmax(min(100%, 380px), 1fr)) }
.pair > .card { margin-top: 10px }
.chart { display: block; width: 100% }
.chart line { stroke: var(--line) }
.chart text { fill: var(--soft); font-size: 11px }
.chart circle { fill: var(--accent); fill-opacity: .4 }
.columns { display: flex; gap: min(1px, .1%); align-items: end; height: 120px }
.columns div { display: flex; flex: 1; flex-direction: column-reverse }
.columns div:hover { opacity: .7 }
.conflicts { display: grid; gap: 12px; margin-top: 10px;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr)) }
.conflicts .card { display: flex; gap: 14px; align-items: start }
.conflicts .frame { flex: 0 0 120px }
.conflicts div > b:not(.box) { color: var(--warn) }
.conflicts ul { padding: 0; list-style: none; font-size: 12.5px }
.conflicts li { display: grid; margin-top: 4px }
@media (max-width: 600px) { body { padding: 20px 14px } .totals { gap: 12px 26px } }
@media print { .scroll, .long { max-height: none } nav, label { display: none } }
"""
)
