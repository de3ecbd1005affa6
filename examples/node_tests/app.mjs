export async function handler({ Records }) {
  for (const { body } of Records) {
    console.log("Shipping", JSON.parse(body).item);
  }
}
