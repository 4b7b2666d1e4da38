// Grafana's dashboard type as serialized in JSON, with each panel's own options.
import type { Dashboard, Panel, RowPanel, VariableModel } from "@grafana/schema";
import type * as Stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as TimeSeries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's value, which TypeScript does not accept for the enum type.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type PanelOf<Type, Options, Custom> = Omit<Panel<Options, Custom>, "type" | "options"> & {
  type: Type;
  options: Options;
};

// The builder writes these defaults of interval variables, which the published type omits.
type Variable = VariableModel & { auto?: false; auto_count?: number; auto_min?: string };

export type DashboardJson = Json<
  Omit<Dashboard, "panels" | "templating"> & {
    panels: Array<
      RowPanel | PanelOf<"stat", Stat.Options, {}> | PanelOf<"timeseries", TimeSeries.Options, TimeSeries.FieldConfig>
    >;
    templating: { list: Variable[] };
  }
>;
