/**
 * The dashboard as one HTML document, which the build makes from page/. It is a module rather than a file on disk, so
 * that it is still found when an application is bundled.
 */
export declare const page: {
  readonly html: string;
  /** The hashes of the inline script and style, as a content security policy names them, without the quotes. */
  readonly scriptHash: string;
  readonly styleHash: string;
};
