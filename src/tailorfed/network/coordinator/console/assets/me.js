// The pages only hide what a role cannot do. The coordinator is what refuses it.

const ROLES = ["viewer", "organizer", "admin"];

/** The account that is signed in. */
export const me = { name: null, role: null };

export const hasRole = (least) => ROLES.indexOf(me.role) >= ROLES.indexOf(least);
