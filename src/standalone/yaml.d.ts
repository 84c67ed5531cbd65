/** The build puts the file's text into the bundle. */
declare module '*.yaml' {
  const text: string;
  export default text;
}
