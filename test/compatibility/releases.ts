/** The released commits, oldest first. Today's build must be compatible with each of them. */
// prettier-ignore
export const RELEASES = [
  'ba04b42',
];

/**
 * Differences from a release that are meant, such as a wrong result that was corrected. Each is the
 * line that the failing test printed, under a comment that says why it breaks no user.
 */
export const INTENDED_DIFFERENCES: string[] = [];
