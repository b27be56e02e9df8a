// Shows the server's OpenAPI description.

import { ask } from "./api.js";
import { byId, h } from "./dom.js";

/** Text in which backticks mark code. */
function prose(text = "") {
  return text.split("`").map((part, i) => (i % 2 ? h("code", {}, part) : part));
}

/** @param {any} schema @returns {string} */
function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if (schema.prefixItems) return `[${schema.prefixItems.map(typeOf).join(", ")}]`;
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  const kinds = schema.anyOf?.map(typeOf) ?? schema.enum ?? [schema.type];
  return kinds.filter((/** @type {string} */ kind) => kind && kind !== "null").join(" or ");
}

/** @param {(string | undefined)[][]} rows */
function table(rows) {
  const cells = rows.map(([name, ...rest]) => [
    h("th", {}, h("code", {}, name)),
    ...rest.map((text) => h("td", {}, ...prose(text))),
  ]);
  return h("table", {}, ...cells.map((row) => h("tr", {}, ...row)));
}

/** @param {string} title @param {any} operation */
function route(title, { description, requestBody, parameters = [], responses }) {
  /** @type {any[]} */
  const listed = parameters;
  return h(
    "section",
    { className: "card" },
    h("h3", {}, title),
    h("p", {}, ...prose(`${description} ${requestBody?.description ?? ""}`)),
    table(listed.map(({ name, schema }) => [name, typeOf(schema), schema.description])),
    table(Object.entries(responses).map(([status, answer]) => [status, answer.description])),
  );
}

const { paths, components } = await ask("openapi.json");
const page = byId("api");
const address = new URL("v1/predict?top_k=5", location.href);
page.append(h("p", {}, h("code", {}, `curl --data-binary @photo.jpg '${address}'`)));
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    page.append(route(`${method.toUpperCase()} ${path}`, operation));
  }
}
for (const [name, schema] of Object.entries(components.schemas)) {
  const fields = Object.entries(schema.properties).map(([key, part]) => [key, typeOf(part)]);
  const about = h("p", {}, ...prose(schema.description));
  page.append(h("section", { className: "card" }, h("h3", {}, name), about, table(fields)));
}
