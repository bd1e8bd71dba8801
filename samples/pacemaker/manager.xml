<!-- Runs the manager on one node. Load it with: cibadmin -C -o resources -x manager.xml -->
<primitive id="masterha-app1" class="ocf" provider="masterha" type="manager">
  <instance_attributes id="masterha-app1-parameters">
    <nvpair id="masterha-app1-config" name="config" value="/etc/masterha/app1.cnf"/>
  </instance_attributes>
  <meta_attributes id="masterha-app1-meta">
    <nvpair id="masterha-app1-stickiness" name="resource-stickiness" value="1000"/>
    <nvpair id="masterha-app1-threshold" name="migration-threshold" value="3"/>
    <nvpair id="masterha-app1-retry" name="failure-timeout" value="60s"/>
  </meta_attributes>
  <operations>
    <op id="masterha-app1-start" name="start" interval="0" timeout="120s"/>
    <op id="masterha-app1-stop" name="stop" interval="0" timeout="900s"/>
    <op id="masterha-app1-monitor" name="monitor" interval="10s" timeout="30s"/>
  </operations>
</primitive>
