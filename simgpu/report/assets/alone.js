// A kernel's page that is part of no trace.
const keys = showKernel(byId("kernel"), data, element("button", { id: "theme" }, "Light / dark"));
bindControls({}, () => keys);
