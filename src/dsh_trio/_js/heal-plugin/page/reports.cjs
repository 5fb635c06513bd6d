// The recent repairs and refusals, each refusal with the rule that would cure it.
const { createElement: h, useRef } = require('react')
const ui = require('@deepseek-ai/dsh-client-ui-primitives')
const { refusalText, riskTone, ruleText, timeText, translate } = require('./text.cjs')

function explain(t, { healed, evidence, repairs = [], code, reason }) {
  if (!healed) return translate(t, `reason.${code}`, reason)
  return [...repairs.map((repair) => t(`repair.${repair}`)), t(`evidence.${evidence}`)].join(' ')
}

function Cure({ t, rule, settings, onUse }) {
  const { edit, editable, refusal } = settings
  const failed = JSON.stringify(refusal?.suggestion) === JSON.stringify(rule)
  return h(
    'div',
    { className: 'card small' },
    h('p', null, t('cure', { rule: ruleText(t, rule) })),
    h('p', { className: riskTone(rule.trust) }, t(`risk.${rule.trust}`)),
    editable &&
      h(
        'div',
        { className: 'row' },
        // The click saves, and must not save half-made changes along with the rule.
        h(
          ui.Button,
          { size: 'sm', variant: 'outline', disabled: Boolean(edit), onClick: onUse },
          t('useCure'),
        ),
        edit && h('span', { className: 'muted' }, t('saveFirst')),
      ),
    failed && h('p', { className: 'error', role: 'alert' }, refusalText(t, refusal)),
  )
}

function Report({ t, report, settings }) {
  const { healed, provider, model, time, count, suggestion, cured } = report
  const item = useRef(null)
  function onUse() {
    item.current.focus() // the button is about to go
    settings.save(suggestion)
  }
  return h(
    'li',
    { ref: item, tabIndex: -1, className: 'field' },
    h(
      'div',
      { className: 'row' },
      h('span', { className: healed ? 'good' : 'warning' }, t(healed ? 'healed' : 'refused')),
      h('span', { className: 'route' }, `${provider} / ${model}`),
      count > 1 && h('span', { className: 'small muted' }, t('times', { count })),
      h('span', { className: 'small muted' }, timeText(time)),
    ),
    h('p', { className: 'small muted' }, explain(t, report)),
    cured && h('p', { className: 'small good', role: 'status' }, t('cured')),
    suggestion && !cured && h(Cure, { t, rule: suggestion, settings, onUse }),
  )
}

function Reports({ t, settings }) {
  const { reports } = settings.status
  const items = reports.map((report) => h(Report, { key: report.id, t, report, settings }))
  return h(
    'div',
    { className: 'stack' },
    h('h3', null, t('recent')),
    items.length ? h('ul', null, items) : h('p', { className: 'small muted' }, t('noReports')),
  )
}

module.exports = { Reports }
