// The answer for pip and uv. It uses page.js's helpers.

const WHEEL_TOOLS = ["pip", "uv"];

function wheelAnswer(choice) {
  const refusal = kind => text => ({ lines: [], notes: [note(kind, text)] });
  const ask = refusal("ask"), refuse = refusal("fails");
  if (!choice.gpu) return ask("Choose your GPU, or paste what the machine says of it.");
  if (needsDriver(choice.gpu) && !choice.driver) return ask("Choose your driver.");
  const found = data.table[data.platforms[choice.platform].wheels[machineKey(choice.gpu, choice)]];
  if (!found) return refuse("There are no wheels for this machine.");
  if (found.kind === "fails") return refuse(`No wheel runs on this machine. ${found.reason}.`);

  const { requirements, left_out } = data.indexes[found.variant];
  const names = packagesOf(choice.platform).length ? choice.with : Object.keys(requirements).slice(0, 1);
  if (!names.length) return ask("Choose at least one feature.");
  const extras = new Map();  // by a project's name and version
  for (const name of names) {
    if (!Object.hasOwn(requirements, name)) {
      const why = Object.hasOwn(left_out, name) ? left_out[name] : `it is not built for ${found.variant}`;
      return refuse(`There is no wheel of ${name} for this machine: ${why}. Use conda for it.`);
    }
    const [project, extra, version] = requirements[name], key = `${project} ${version}`;
    extras.set(key, [...extras.get(key) ?? [], ...extra ? [extra] : []]);
  }
  const wanted = [...extras].map(([key, own]) => key.replace(" ", own.length ? `[${own}]==` : "=="));
  const index = `${channels()[0]}/wheels/${encodeURIComponent(found.variant)}`;
  const command = choice.tool === "uv" ? ["uv", "pip", "install", "--index"] : ["pip", "install", "--extra-index-url"];
  const notes = [verdictNote(found, choice), note("dim", "It needs glibc 2.28 or later.")];
  if (found.kind !== "cpu") {
    notes.push(note("dim", "The code of other projects' wheels, such as torch, was not read. ",
      code(["gpuforge", "verify", "--solver", "uv", "--deep"]), " reads it."));
  }
  return { lines: [[...command, index, ...wanted].map(quote)], notes };
}
