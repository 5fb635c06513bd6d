// Whether the healer runs, and what is wrong in the files that hold its rules.
const { createElement: h } = require('react')
const ui = require('@deepseek-ai/dsh-client-ui-primitives')
const { ruleText, timeText } = require('./text.cjs')

function Problem({ summary, detail, quote, tone = 'error' }) {
  return h(
    'div',
    { className: `small field ${tone}`, role: tone === 'muted' ? undefined : 'alert' },
    h('p', null, summary),
    detail && h('p', { className: 'detail' }, detail),
    quote && h('code', null, quote),
  )
}

const located = ({ file, message, quote }) => ({ detail: `${file}\n${message}`, quote })

function InForce({ t, rules }) {
  return h(
    'div',
    { className: 'card', role: 'group', 'aria-label': t('inForce') },
    h('h3', null, t('inForce')),
    rules.length === 0 && h('p', null, t('noneInForce')),
    rules.map((rule, key) => h('p', { key }, ruleText(t, rule))),
  )
}

function Health({ t, status }) {
  if (status.unreachable) {
    return h(Problem, { summary: t('unreachable'), detail: status.unreachable })
  }
  const { running, failure, problem, lockedBy, rules, ignored = [] } = status
  return h(
    'div',
    { className: 'stack' },
    h(
      'p',
      { className: 'row small' },
      h(ui.StateDot, { state: running ? 'done' : 'error' }),
      h('span', { className: 'grow' }, t(running ? 'running' : 'stopped')),
    ),
    failure &&
      h(Problem, {
        summary: t('lastFailure', { time: timeText(failure.time) }),
        detail: failure.cause,
        tone: running ? 'muted' : 'error',
      }),
    problem && h(Problem, { summary: t('badRules'), ...located(problem) }),
    ignored.map((fault, key) =>
      h(Problem, { key, summary: t('ignoredRow'), tone: 'warning', ...located(fault) }),
    ),
    lockedBy && h(Problem, { summary: t('locked'), detail: lockedBy, tone: 'warning' }),
    (problem || lockedBy) && h(InForce, { t, rules }),
  )
}

module.exports = { Health }
