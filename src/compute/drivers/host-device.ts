/** Every core that the process may use. It is always there, and needs no lease. */
export const HOST_DEVICE = "cpu:0";
