<!-- Fails over when the resource "mysqld" fails or a node is fenced. Load it with: cibadmin -M -c -o configuration -x alert.xml -->
<configuration>
  <alerts>
    <alert id="masterha-failover" path="/usr/share/masterha/pacemaker/masterha_alert">
      <select>
        <select_fencing/>
        <select_resources/>
      </select>
      <meta_attributes id="masterha-failover-meta">
        <nvpair id="masterha-failover-timeout" name="timeout" value="900s"/>
      </meta_attributes>
      <instance_attributes id="masterha-failover-parameters">
        <nvpair id="masterha-failover-resource" name="masterha_resource" value="mysqld"/>
      </instance_attributes>
      <recipient id="masterha-failover-app1" value="/etc/masterha/app1.cnf"/>
    </alert>
  </alerts>
</configuration>
