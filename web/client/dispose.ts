/// <reference lib="esnext.disposable" preserve="true" />
// Where a runtime lacks these symbols, esbuild and Babel compile `using` to the same stand-ins.

const symbols = Symbol as { dispose?: symbol; asyncDispose?: symbol };
symbols.dispose ??= Symbol.for("Symbol.dispose");
symbols.asyncDispose ??= Symbol.for("Symbol.asyncDispose");

export {};
