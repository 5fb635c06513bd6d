"""The shortcuts inside the runtime save work, and change no result."""

import json
import os
import shutil
from compression import zstd

import pytest

from dsh_trio import JsonRpcError, LaunchError, open_harness
from dsh_trio.launch import install_runtime
from dsh_trio.testing import Call
from tests.support import CURRENT, PREVIOUS, echo, eventually, plugin_patch, subagent


async def run(**options):
    async with open_harness(**options) as harness:
        return (await harness.run("hi")).final_response


async def with_and_without(options, folder, source):
    """What a plugin passes to `note`, with the shortcuts and without them."""
    note = """
        import { writeFileSync } from 'node:fs'
        const note = (seen) => writeFileSync(new URL('seen', import.meta.url), JSON.stringify(seen))
    """
    seen = []
    for shortcuts in (True, False):
        await run(**options, patches=[plugin_patch(folder, note + source)], shortcuts=shortcuts)
        seen.append(json.loads((folder / "seen").read_text()))
        (folder / "seen").unlink()
    return seen


async def test_values_are_copied_and_compared_as_by_the_runtime(options, gateway, tmp_path):
    source = """
        import { inspect } from 'node:util'
        export async function apply(ctx) {
          const { snapshotJsonValue } = await ctx.loader.import('@deepseek-ai/dsh-util-values')
          const { headerEquals } = await ctx.loader.import('@deepseek-ai/dsh-session')
          const loop = {}
          loop.left = loop.right = loop
          const leaves = [
            null, '', 0, -0, NaN, 1n, undefined, () => {}, [], {}, [1, 2], [2, 1], [, 1],
            { a: 1, b: 2 }, { b: 2, a: 1 }, { 0: 1, 1: 2 }, new Date(0), new Date(1), new Map(),
            Object.assign([, 1], { extra: 1 }), Object.create(null), { [Symbol()]: 1 },
            Object.defineProperty({}, 'hidden', { value: 1 }), JSON.parse('{"__proto__": {}}'),
            JSON.parse('['.repeat(500) + ']'.repeat(500)), loop,
          ]
          const copies = leaves.flatMap((leaf) => [leaf, { leaf }, [leaf]]).map((value) => {
            const copy = snapshotJsonValue(value)
            return [inspect(copy, { showHidden: true }), copy === value]
          })
          const header = (parameters) => ({ config: {}, tools: [{ parameters }] })
          const schemas = leaves.filter((leaf) => leaf !== loop && leaf !== 1n)
          const headers = schemas.map(header)
          const likeness = headers.map((a) => headers.map((b) => headerEquals(a, b)))
          note({ copies, likeness })
        }
    """
    gateway.script = echo
    quick, stock = await with_and_without(options, tmp_path, source)
    assert quick == stock
    assert ["{ leaf: { a: 1, b: 2 } }", False] in stock["copies"]


async def test_services_are_found_as_without_the_shortcuts(options, gateway, tmp_path):
    source = """
        export const inject = ['tools']
        export function apply(ctx) {
          const look = (name) => {
            try { return ctx[name].constructor.name } catch (error) { return error.message }
          }
          const seen = ['tools', 'llm', 'nothing'].map(look)
          const stop = ctx.on('internal/get', (_, name, error, next) =>
            name === 'tools' ? new Map() : next())
          seen.push(look('tools'))
          stop()
          note([...seen, look('tools')])
        }
    """
    gateway.script = echo
    quick, stock = await with_and_without(options, tmp_path, source)
    assert quick == stock
    assert "without inject" in stock[2]
    assert stock[0] == stock[4] != stock[3] == "Map"


async def test_deferred_schemas_judge_as_the_real_ones(options, gateway, tmp_path):
    source = """
        export function apply(ctx) {
          ctx.on('agent/status', ({ agent: { session }, status }) => {
            if (status !== 'idle' || session.header.parentSession) return
            const projections = ctx.get('sessionProjections')
            const verdicts = {}
            for (const [key, { def }] of projections.registrations) {
              const state = projections.stateOf(session, key)
              const samples = [state, { ...state, extra: 1 }, {}, [-1], '', null]
              verdicts[key] = [def.stateSchema, def.wire?.viewSchema].map((schema) =>
                samples.map((sample) => schema?.safeParse(sample).error?.message ?? 'valid'))
            }
            note(verdicts)
          })
        }
    """

    def script(request):
        is_first = request.prompt == "hi" and not request.tool_results
        return subagent("child") if is_first else "Done."

    gateway.script = script
    quick, stock = await with_and_without(options, tmp_path, source)
    assert quick == stock
    assert len(stock) > 10
    assert all(states[0] == "valid" and len(set(states)) > 1 for states, _ in stock.values())


async def test_a_start_and_a_turn_load_no_deferred_library(options, gateway, tmp_path):
    (tmp_path / "spy.cjs").write_text("""
        process.on('exit', () => {
          const session = new (require('node:inspector').Session)()
          const urls = []
          session.connect()
          session.on('Debugger.scriptParsed', ({ params }) => urls.push(params.url))
          session.post('Debugger.enable')
          require('node:fs').writeFileSync(`${__dirname}/loaded`, urls.join(' '))
        })
    """)
    gateway.script = echo
    for _ in ("learning", "remembering"):
        await run(**options, env={"NODE_OPTIONS": f'--require "{tmp_path / "spy.cjs"}"'})
    loaded = (tmp_path / "loaded").read_text()
    libraries = ("commander", "diff", "execa", "@mixmark-io/domino", "semver", "yaml", "zod")
    assert [name for name in libraries if f"/node_modules/{name}/" in loaded] == ["commander"]


async def test_a_plugin_for_another_release_is_still_kept_out(options, gateway, tmp_path):
    manifest = {"name": "mine", "version": "1.0.0", "engines": {"dsh": "<0.0.1"}}
    (tmp_path / "package.json").write_text(json.dumps(manifest))
    patch = plugin_patch(tmp_path, "export function apply() {}")
    gateway.script = echo
    with pytest.raises(LaunchError, match="incompatible"):
        await run(**options, patches=[patch])


async def test_files_that_were_missing_are_found_once_they_exist(options, gateway, workspace):
    skill = workspace / ".agents/skills/greet/SKILL.md"

    async def marks():
        await harness.run("hi")
        return json.dumps(gateway.requests[-1].body).count("MARK")

    gateway.script = echo
    async with open_harness(**options) as harness:
        assert await marks() == 0
        skill.parent.mkdir(parents=True)
        skill.write_text("---\nname: greet\ndescription: MARK\n---\nHello.")
        (workspace / "AGENTS.md").write_text("MARK")
        assert await marks() == 2
        shutil.rmtree(workspace / ".agents")
        assert await marks() == 1


async def test_a_session_of_the_previous_runtime_goes_on(options, gateway):
    gateway.script = echo

    async def run(prompt, **more):
        async with open_harness(**options | more, builtin_tools=[]) as harness:
            await harness.run(prompt, session_id="one")

    await run("old", runtime_version=PREVIOUS)
    with pytest.raises(JsonRpcError, match="open it once with the default shortcuts="):
        await run("refused", shortcuts=False)
    await run("converted")
    await run("new", shortcuts=False)
    assert gateway.requests[-1].user_texts == ["old", "converted", "new"]


async def test_shortcuts_change_nothing_for_the_model(options, gateway, workspace):
    skill = workspace / ".agents" / "skills" / "greet"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Parsed as YAML\n---\nHello.")
    notes = {"file_path": "notes"}
    seen = []
    for extra in ({}, {"shortcuts": False}):
        (workspace / "notes").write_text("old\n")
        edit = Call("edit", notes | {"old_string": "old", "new_string": "new"})
        gateway.script = [Call("read", notes), edit, "done"]
        await run(**options, **extra)
        request = gateway.requests[-1]
        seen.append((request.system, request.body["tools"], request.tool_results))
        assert (workspace / "notes").read_text() == "new\n"
        assert "Parsed as YAML" in json.dumps(request.body)
    assert seen[0] == seen[1]


async def test_deferred_libraries_load_on_first_use(options, gateway, tmp_path):
    source = """
        import { createRequire } from 'node:module'
        import { writeFileSync } from 'node:fs'
        export async function apply() {
          const parent = process.pkg.entrypoint
          const require = createRequire(parent)
          const Turndown = require('turndown')
          const loaded = () => Object.keys(require.cache).some((file) => file.includes('domino'))
          const before = loaded()
          const markdown = new Turndown().turndown('<b>x</b>')
          const amendments = globalThis[Symbol.for('dsh-trio.amendments')]
          const { imports } = amendments['dsh-plugin-manager']
          const { stdout } = await imports.execa('execa', parent).execa('echo', ['ran'])
          const { Document } = imports.yaml('yaml', parent)
          const seen = JSON.stringify([before, markdown, stdout, `${new Document({a: 1})}`])
          writeFileSync(new URL('seen', import.meta.url), seen)
        }
    """
    gateway.script = echo
    await run(**options, patches=[plugin_patch(tmp_path, source)])
    assert json.loads((tmp_path / "seen").read_text()) == [False, "**x**", "ran", "a: 1\n"]


async def test_packed_files_read_alike_from_the_cache(options, gateway, tmp_path, monkeypatch):
    source = """
        import fs from 'node:fs'
        export async function apply() {
          const folder = '/snapshot/node/node_modules/yaml'
          const asks = ['realpathSync', 'readdirSync', 'existsSync', 'readFileSync', 'readlinkSync']
          const seen = ['', '/', '/dist/..', '/package.json', '/none'].flatMap((end) =>
            asks.map((ask) => {
              try { return fs[ask](folder + end, 'utf8') } catch (error) { return error.code }
            }),
          )
          seen.push(await fs.promises.realpath(folder), '_manifest' in {})
          fs.appendFileSync(new URL('seen', import.meta.url), JSON.stringify(seen) + '\\n')
        }
    """
    options["runtime_bin"] = install_runtime(CURRENT)
    monkeypatch.setenv("DSH_TRIO_CACHE", str(tmp_path / "cache"))
    gateway.script = echo
    patches = [plugin_patch(tmp_path, source)]
    for _ in ("stock", "learning", "remembering"):
        await run(**options, patches=patches)
    stock, *later = (tmp_path / "seen").read_text().splitlines()
    assert later == [stock, stock]
    assert json.loads(stock)[0] == "/snapshot/node/node_modules/yaml"
    (memory,) = (tmp_path / "cache" / "boot").glob("*.json")
    assert "offsets /node/node_modules/yaml/package.json" in dict(json.loads(memory.read_text()))


async def test_damaged_boot_caches_are_rebuilt(options, gateway, tmp_path, monkeypatch):
    options["runtime_bin"] = install_runtime(CURRENT)
    monkeypatch.setenv("DSH_TRIO_CACHE", str(tmp_path / "cache"))
    gateway.script = echo
    await run(**options)
    files = [file for file in (tmp_path / "cache" / "boot").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".node", ".json", ""}
    for file in files:
        file.write_bytes(file.read_bytes()[:40])
    root = options["home"] / "profiles" / "sdk" / "cordis.yml"
    written = root.stat().st_mtime_ns

    assert await run(**options) == "re: hi"
    assert all(file.stat().st_size > 40 for file in files if file.suffix)
    assert root.stat().st_mtime_ns == written, "another runtime could have read it half written"


async def test_compiled_code_is_saved_after_a_turn(options, gateway, tmp_path, monkeypatch):
    options["runtime_bin"] = install_runtime(CURRENT)
    monkeypatch.setenv("DSH_TRIO_CACHE", str(tmp_path / "cache"))
    boot, stock = tmp_path / "cache" / "boot", tmp_path / "stock"
    source = """
        import { appendFileSync } from 'node:fs'
        appendFileSync(new URL('runs', import.meta.url), '.')
        export async function apply(ctx) {
          await import('./optional.mjs').catch(() => {})
          // Imports must still work after the save.
          const look = async () => (await import('node:fs')).statSync('/')
          ctx.on('agent/pre-step', (_, next) => look().then(next))
        }
    """
    (tmp_path / "optional.mjs").write_text("import 'not-installed'")
    options["patches"] = [plugin_patch(tmp_path, source)]
    gateway.script = echo
    async with open_harness(**options):
        pass
    await run(**options, env={"NODE_COMPILE_CACHE": str(stock)})
    assert not list(boot.glob("compiled*"))

    for age in range(25):
        (boot / f"compiled-{age}").mkdir()
        os.utime(boot / f"compiled-{age}", (0, 100 - age))
    async with open_harness(**options) as harness:
        await harness.run("hi")
        (finished,) = await eventually(lambda: list(boot.glob("*/finished")))
        assert (await harness.run("on")).final_response == "re: on"
    assert (tmp_path / "runs").read_text() == "...", "saving a module must not run it"
    kept = {finished.parent.name, *(f"compiled-{age}" for age in range(19))}
    assert {folder.name for folder in boot.glob("compiled*")} == kept

    def size(folder):
        return sum(file.stat().st_size for file in folder.rglob("*"))

    assert size(finished.parent) > 1.3 * size(stock), "the functions that ran are missing"


async def test_all_that_the_model_is_sent_is_on_disk_first(options, gateway):
    stored = []

    def script(request):
        (log,) = options["home"].glob("sessions/*/*/session*.zstd")
        stored.append(zstd.decompress(log.read_bytes()))
        return "Done." if request.tool_results else Call("shout", {"text": request.prompt})

    async def shout(text: str) -> str:
        return text.upper()

    gateway.script = script
    async with open_harness(**options, tools=[shout]) as harness:
        await harness.run("a quiet word")
    assert b"a quiet word" in stored[0]
    assert b"A QUIET WORD" in stored[1]
