// Runs JavaScript cells: requests come on standard input, and messages leave in frames.
"use strict";

// The block keeps the kernel's names out of the global scope, which belongs to the cells.
{
  const fs = require("node:fs");
  const net = require("node:net");
  const vm = require("node:vm");
  const { Module, createRequire } = require("node:module");
  const { inspect, types } = require("node:util");
  // A cell may declare any of these names for itself.
  const { Array, Atomics, Buffer, Error, JSON, Map, Object, Promise, Set } = globalThis;
  const { String, Symbol, process, setImmediate } = globalThis;

  const PIECE = 4000 - "\x1e0123456789abcdef+\n".length;
  const DISPLAY = Symbol.for("Jupyter.display");
  const { writeBuffer } = process.binding("fs");
  const nap = new Int32Array(new SharedArrayBuffer(4));
  // The number of the running cell in order of arrival, or 0. The watchdog thread reads it.
  const running = new Int32Array(new SharedArrayBuffer(4));

  // Output

  let mark = "";
  const unsent = [];

  // SIGINT can stop JavaScript at any call or loop. Nothing comes between the native write and
  // the count, so an interrupted message resumes at the right frame.
  function drain() {
    while (unsent.length > 0) {
      const job = unsent[0];
      while (job.at < job.bytes.length) {
        const failure = {};
        const length = Math.min(job.step, job.bytes.length - job.at);
        const count = writeBuffer(job.fd, job.bytes, job.at, length, null, undefined, failure);
        if (failure.code === undefined) job.at += count;
        else if (failure.code === "EAGAIN") Atomics.wait(nap, 0, 0, 1);
        else break;
      }
      unsent.shift();
    }
  }

  function write(fd, bytes, step = Infinity) {
    unsent.push({ fd, bytes, step, at: 0 });
    drain();
  }

  function send(message) {
    // Strict parsers refuse a lone surrogate, which is all that stringify escapes in that range.
    const text = JSON.stringify(message)
      .replace(/\\(?:\\|ud[89a-f]..)/g, (escape) => (escape.length > 2 ? "\ufffd" : escape))
      .replace(/[^\0-\x7f]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
    let frames = "";
    for (let at = 0; at < text.length; at += PIECE) {
      frames += `\x1e${mark}${at + PIECE < text.length ? "+" : "."}${text.slice(at, at + PIECE)}\n`;
    }
    write(1, Buffer.from(frames, "latin1"), PIECE + mark.length + 3);
  }

  // Node's own streams queue what a full pipe refuses, and jam if a write is interrupted.
  for (const stream of [process.stdout, process.stderr]) {
    stream._handle?.setBlocking?.(true);
    stream.write = (chunk, encoding, callback) => {
      if (typeof encoding === "function") [encoding, callback] = [undefined, encoding];
      write(stream.fd, types.isUint8Array(chunk) ? chunk : Buffer.from(chunk, encoding));
      if (callback) process.nextTick(callback, null);
      return true;
    };
  }
  // Otherwise each line would queue a callback that only swallows errors.
  console._ignoreErrors = false;

  // Results

  function encode(type, data) {
    if (/^application\/json$|\+json$/.test(type)) return JSON.parse(JSON.stringify(data) ?? "null");
    if (types.isAnyArrayBuffer(data)) data = Buffer.from(data);
    if (!types.isArrayBufferView(data)) return String(data);
    const isText = /^text\/|\+xml$|\/javascript$/.test(type);
    const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
    return bytes.toString(isText ? "utf8" : "base64");
  }

  function publish(bundle, main, describe) {
    const data = {};
    for (const [type, value] of Object.entries(bundle)) data[type] = encode(type, value);
    data["text/plain"] ??= describe();
    send({ type: "result", main, data });
  }

  function asJson(value) {
    try {
      const isPlain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
      if (!isPlain && !Array.isArray(value)) return {};
      return { "application/json": encode("application/json", value) };
    } catch {
      return {};
    }
  }

  // Gives a promise if the value's own display method does.
  function show(value, main) {
    const finish = (bundle) => publish(bundle ?? asJson(value), main, () => inspect(value));
    const bundle = typeof value?.[DISPLAY] === "function" ? value[DISPLAY]() : undefined;
    return types.isPromise(bundle) ? bundle.then(finish) : finish(bundle);
  }

  function display(value, { raw = false } = {}) {
    if (!raw) return show(value, false);
    return publish(value, false, () => `<${Object.keys(value).join(", ")}>`);
  }

  function withoutKernel(stack) {
    const lines = stack.split("\n");
    const last = lines.findLastIndex((line) => /^\s+at .*<cell \d+>/.test(line));
    const isHidden = (line, at) =>
      /^\s+at /.test(line) && (/\[eval\]|node:vm/.test(line) || (last >= 0 && at > last));
    return lines.filter((line, at) => !isHidden(line, at)).join("\n");
  }

  function describeError(error) {
    try {
      if (!types.isNativeError(error) && !(error instanceof Error)) {
        const value = typeof error === "string" ? error : inspect(error);
        return { name: "Error", value, traceback: `Uncaught ${inspect(error)}` };
      }
      const [name, value] = [String(error.name), String(error.message)];
      return { name, value, traceback: withoutKernel(String(error.stack ?? `${name}: ${value}`)) };
    } catch {
      return { name: "Error", value: "the thrown value cannot be read", traceback: "" };
    }
  }

  // Translation

  // Node's own copy of the parser. The inspector's REPL mode needs none, but it cannot declare a
  // name again with another keyword, nor stop an interrupted cell from resuming.
  const acorn = {};
  const parserSource = process.binding("natives")["internal/deps/acorn/acorn/dist/acorn"];
  vm.compileFunction(parserSource, ["exports", "module"])(acorn, {});

  function parse(code, filename) {
    const options = {
      ecmaVersion: "latest",
      allowAwaitOutsideFunction: true,
      allowImportExportEverywhere: true,
      allowHashBang: false,
      preserveParens: true,
    };
    if (/^\s*\{[^]*\}\s*$/.test(code)) {
      try {
        return [`(${code})`, acorn.parse(`(${code})`, options)];
      } catch {
        // It is a block, not an object.
      }
    }
    try {
      return [code, acorn.parse(code, options)];
    } catch (error) {
      if (!error.loc) throw error;
      const { line, column } = error.loc;
      const place = `${filename}:${line}\n${code.split("\n")[line - 1]}\n${" ".repeat(column)}^`;
      error.stack = `${place}\nSyntaxError: ${error.message}`;
      throw error;
    }
  }

  function namesIn(pattern) {
    if (!pattern) return [];
    if (pattern.type === "Identifier") return [pattern.name];
    const inner = pattern.properties ?? pattern.elements;
    return (inner ?? [pattern.value ?? pattern.left ?? pattern.argument]).flatMap(namesIn);
  }

  // Gives a script of the cell's functions, and the rest as a function's body in which
  // declarations assign to globals. Both keep the cell's line numbers.
  function translate(source, filename) {
    const [code, program] = parse(source.replace(/^#!/, "//"), filename);
    const blank = (text) => text.replace(/[^\n]/g, " ");
    const names = [];
    const hoisted = [];
    let isAsync = false;

    function rewrite(node, parent, isNested) {
      const isTop = parent === program;
      const isInner = isNested || /Function|StaticBlock/.test(node.type);
      const children = Object.values(node)
        .flat()
        .filter((child) => child instanceof acorn.Node)
        .sort((one, other) => one.start - other.start || other.end - one.end);
      const isGlobal =
        node.type === "VariableDeclaration" &&
        (node.kind === "var" ? !isNested : isTop && !node.kind.includes("using"));
      const isAwait = !isNested && (node.type === "AwaitExpression" || node.await === true);
      const isLast = isTop && node === program.body.findLast((one) => one.type !== "EmptyStatement");

      let [text, at] = ["", node.start];
      for (const child of children) {
        // A shorthand property has two children in one place.
        if (child.start < at) continue;
        let part = rewrite(child, node, isInner);
        if (isAwait && child === node.argument) part = ` __hold(${part})`;
        if (isAwait && child === node.body) part = `{await __hold();${part}}`;
        if (isGlobal && node.kind !== "var" && !child.init) part += "=void 0";
        if (isGlobal && child === children.at(-1) && parent.left !== node) part += ")";
        if (isLast && node.type === "ExpressionStatement") part = `return (${part})`;
        text += code.slice(at, child.start) + part;
        at = child.end;
      }
      text += code.slice(at, node.end);
      isAsync ||= isAwait;

      if (isGlobal) {
        names.push(...node.declarations.flatMap((one) => namesIn(one.id)));
        const start = (parent.left === node ? "" : "0,(").padEnd(node.kind.length);
        const isStatement = parent.left !== node && parent.init !== node;
        return start + text.slice(start.length) + (isStatement && !text.endsWith(";") ? ";" : "");
      }
      if (node.type === "ImportExpression") return text.replace("import", "__load");
      if (!isTop) return text;
      if (node.type === "ImportDeclaration") {
        isAsync = true;
        const loaded = `await __hold(__load(${node.source.raw},{with:{${(node.attributes ?? [])
          .map((attribute) => code.slice(attribute.start, attribute.end))
          .join()}}}))`;
        const assignments = node.specifiers.map(({ type, local, imported }) => {
          names.push(local.name);
          if (type === "ImportNamespaceSpecifier") return `${local.name}=${loaded};`;
          const name = JSON.stringify(imported?.name ?? imported?.value ?? "default");
          return `${local.name}=(${loaded})[${name}];`;
        });
        return (assignments.join("") || `${loaded};`) + text.replace(/[^\n]/g, "");
      }
      if (!/^(Function|Class)Declaration$/.test(node.type)) return text;
      names.push(node.id.name);
      if (node.type === "ClassDeclaration") return `${node.id.name}=${text};`;
      hoisted.push([node, text]);
      return `;${blank(text).slice(1)}`;
    }

    const body = code.slice(0, program.start) + rewrite(program, null, false);
    let [functions, at] = ["", 0];
    for (const [node, text] of hoisted) {
      functions += blank(code.slice(at, node.start)) + text;
      at = node.end;
    }
    const directive = program.body[0]?.directive === "use strict" ? '"use strict";' : "";
    return {
      names,
      functions: `${directive}\n${functions}`,
      body: `(${isAsync ? "async " : ""}(__hold) => {\n${body}\n})`,
    };
  }

  // Some of Node's globals are accessors, which an assignment would not replace.
  function declare(name) {
    const old = Object.getOwnPropertyDescriptor(globalThis, name);
    if (old && (old.writable || !old.configurable)) return;
    const value = globalThis[name];
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }

  const folders = new Map();

  function loaders() {
    const filename = `${process.cwd()}/[eval]`;
    if (!folders.has(filename)) {
      const module = new Module(filename);
      module._compile("exports.load = (name, options) => import(name, options)", filename);
      folders.set(filename, { require: createRequire(filename), load: module.exports.load });
    }
    return folders.get(filename);
  }

  Object.defineProperties(globalThis, {
    display: { value: display, writable: true, configurable: true },
    require: { get: () => loaders().require, set: undefined, configurable: true },
    __load: { get: () => loaders().load },
  });

  // Interrupts

  // While this handler stays installed, a SIGINT that nothing waits for does nothing. A listener
  // would put libuv's handler in its place, so a cell's listeners are never connected.
  process.binding("contextify").startSigintWatchdog();
  for (const listener of process.listeners("newListener")) {
    process.off("newListener", listener);
    process.on("newListener", (event) => event === "SIGINT" || listener(event));
  }

  const gate = vm.createContext({});
  const enter = new vm.Script("action()", { filename: "[eval]" });

  function interruptibly(action) {
    gate.action = action;
    return enter.runInContext(gate, { breakOnSigint: true, displayErrors: false });
  }

  // Runs in a thread, to hear SIGINT while the main thread is in its event loop.
  function watch() {
    const { parentPort, workerData } = require("node:worker_threads");
    const { running, ready } = workerData;
    globalThis.sleep = () => {
      Atomics.store(ready, 0, 1);
      Atomics.notify(ready, 0);
      Atomics.wait(ready, 0, 1);
    };
    for (;;) {
      try {
        require("node:vm").runInThisContext("sleep()", { breakOnSigint: true });
      } catch {
        const serial = Atomics.load(running, 0);
        if (serial === 0) continue;
        parentPort.postMessage(serial);
        if (Atomics.wait(running, 0, serial, 250) !== "timed-out") continue;
        const session = new (require("node:inspector").Session)();
        session.connectToMainThread();
        // Node aborts if a callback ends with its async context still open. Its handling of an
        // uncaught error closes them all.
        const expression = 'process._fatalException(Symbol.for("kernel.unwind"))';
        session.post("Runtime.evaluate", { expression });
        session.post("Runtime.terminateExecution");
        Atomics.wait(running, 0, serial, 1000);
        session.disconnect();
      }
    }
  }

  let watchdog;
  let interrupt;

  // The thread costs time and memory, so it starts with the first cell that waits.
  function startWatchdog() {
    if (watchdog) return;
    const { Worker } = require("node:worker_threads");
    const ready = new Int32Array(new SharedArrayBuffer(4));
    const options = { eval: true, execArgv: [], workerData: { running, ready } };
    watchdog = new Worker(`(${watch})()`, options);
    watchdog.on("message", (serial) => serial === running[0] && interrupt());
    Atomics.wait(ready, 0, 0, 2000);
  }

  // Cells

  const requests = [];
  let served = 0;
  let isBusy = false;
  let isEnded = false;

  function execute({ code, count }, hold) {
    const filename = `<cell ${count}>`;
    const { names, functions, body } = translate(code, filename);
    const options = { filename, lineOffset: -1, displayErrors: false };
    const cell = vm.runInThisContext(body, options);
    names.forEach(declare);
    vm.runInThisContext(functions, options);
    return cell(hold);
  }

  function answer(request) {
    const serial = ++served;
    const saved = Object.keys(request.env ?? {}).map((name) => [name, process.env[name]]);
    const isLive = () => running[0] === serial;
    // What an interrupted cell awaits never settles, so the cell does not resume.
    const hold = (value) =>
      new Promise((resolve, reject) => {
        Promise.resolve(value).then(
          (result) => isLive() && resolve(result),
          (error) => isLive() && reject(error),
        );
      });

    function finish(failure) {
      if (!isLive()) return;
      Atomics.store(running, 0, 0);
      Atomics.notify(running, 0);
      if (failure) send({ type: "error", ...failure });
      // One more turn lets the cell's microtasks and unhandled rejections print first.
      setImmediate(() => {
        for (const [name, value] of saved) {
          if (value === undefined) delete process.env[name];
          else process.env[name] = value;
        }
        write(2, Buffer.from(`\x1e${mark}.\n`));
        send({ type: "done" });
        isBusy = false;
        next();
      });
    }

    function fail(error) {
      const failure = describeError(error);
      if (failure.value.includes("interrupted by `SIGINT`")) interrupt();
      else finish(failure);
    }

    function step(action, then) {
      if (!isLive()) return;
      try {
        const value = interruptibly(action);
        if (!types.isPromise(value)) return then(value);
        startWatchdog();
        value.then(then, fail);
      } catch (error) {
        fail(error);
      }
    }

    interrupt = () => {
      const value = "the cell was interrupted";
      finish({ name: "Interrupted", value, traceback: `Interrupted: ${value}` });
    };
    mark = request.mark;
    Object.assign(process.env, request.env);
    Atomics.store(running, 0, serial);
    step(
      () => execute(request, hold),
      (value) => (value === undefined ? finish() : step(() => show(value, true), () => finish())),
    );
  }

  function next() {
    if (isBusy) return;
    if (requests.length > 0) {
      isBusy = true;
      setImmediate(answer, JSON.parse(requests.shift()));
    } else if (isEnded) {
      process.exit(0);
    }
  }

  // Node has no dup, but a pipe can be opened again, and /dev/null then takes descriptor 0.
  function takeInput() {
    try {
      const fd = fs.openSync("/proc/self/fd/0", fs.constants.O_RDONLY | fs.constants.O_NONBLOCK);
      fs.closeSync(0);
      fs.openSync("/dev/null", "r");
      return fd;
    } catch {
      Object.defineProperty(process, "stdin", { value: require("node:stream").Readable.from([]) });
      return 0;
    }
  }

  for (const event of ["uncaughtException", "unhandledRejection"]) {
    process.on(event, (error) => {
      if (error === Symbol.for("kernel.unwind")) return;
      write(2, Buffer.from(`${describeError(error).traceback}\n`));
    });
  }
  // A child made by `fork` would otherwise run this program.
  process.execArgv = [];

  let partial = "";
  new net.Socket({ fd: takeInput(), readable: true, writable: false })
    .setEncoding("utf8")
    .on("data", (text) => {
      const lines = text.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      requests.push(...lines);
      next();
    })
    .on("close", () => {
      isEnded = true;
      next();
    });
}
