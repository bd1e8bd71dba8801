package Packaging::Debian;
use v5.26;
use warnings;
use experimental 'signatures';

use File::Basename    qw(basename);
use Packaging::Checks qw(commands_run says succeeds);
use Packaging::Root;
use Test::More;

my $INSTALL = 'apt-get -q install -y --no-install-recommends';
my $OURS    = '/packages/masterha-manager_*.deb /packages/masterha-node_*.deb';
my $LIST    = q{dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n -E 's/^installed (masterha|mha4)/\1/p'};

# What an MHA site has, and no package may touch.
my $SITE = <<'END';
install -d -m 700 /etc/masterha /var/log/masterha/app1 /var/lib/mysql
for file in /etc/masterha_default.cnf /etc/masterha/app1.cnf /var/log/masterha/app1/manager.log /var/lib/mysql/ibdata1; do
    echo "$file" >$file && chmod 600 $file
done
END
my $FINGERPRINT = q{find /etc/masterha* /var/log/masterha /var/lib/mysql -printf '%p %m %u %s %T@\n' | sort};

sub builds ($release) {
    my $debs = $release->build_debs;
    ok scalar( () = glob qq{"$debs/*.deb"} ),
        'dpkg-buildpackage builds and tests them, as an ordinary user with no network';
    says $release->tools->copy( '/packages' => $debs ), 'lintian has no error and no warning',
        'lintian --fail-on error,warning /packages/*.changes', q{}, as_user => 1;
    return;
}

sub replaces_mha ($release) {
    my $root = _with_mha( $release, qw(bash-completion logrotate man-db systemd) );
    $root->must($SITE);
    my $site = $root->must($FINGERPRINT);
    _install_over_mha( $release, $root );
    says $root, "none of MHA's modules is left", 'dpkg -S /usr/share/perl5/MHA/* | cut -d: -f1 | uniq',
        "masterha-manager\n";
    says $root, 'no unit is enabled', q{find /etc/systemd -name 'masterha*'}, q{};
    is $root->must($FINGERPRINT), $site, 'configs, logs and data are as they were';
    _has_manuals( $release, $root );
    _has_units( $release, $root );
    _completes($root);
    says $root, 'the OCF agent describes itself', '/usr/lib/ocf/resource.d/masterha/manager meta-data',
        qr/<resource-agent /;

    says $root, 'one install goes back to MHA', "$INSTALL mha4mysql-manager mha4mysql-node >/dev/null 2>&1\n$LIST",
        "mha4mysql-manager\nmha4mysql-node\n", network => 1;
    says $root, "the node alone does not leave MHA's manager there without its modules",
        "$INSTALL /packages/masterha-node_*.deb >/dev/null 2>&1\n$LIST", "masterha-node\n";
    succeeds $root, 'a second install is harmless', "$INSTALL $OURS && $INSTALL --reinstall $OURS";
    says $root, 'purging removes all of ours', <<~'END', q{};
        apt-get -q purge -y masterha-manager masterha-node >/dev/null
        find /etc /usr /var/lib/systemd -iname '*masterha*' ! -path '/etc/masterha*'
        END
    is $root->must($FINGERPRINT), $site, "and none of the site's";
    $root->must("$INSTALL $OURS");
    _rotates($root);

    my $host = Packaging::Root->minimal->copy( '/packages' => $release->debs );
    succeeds $host, 'the node installs on a bare host', "apt-get -q update && $INSTALL /packages/masterha-node_*.deb",
        network => 1;
    commands_run $host, 'and its commands run', q{}, $release->version, $release->node_commands;
    return;
}

# The root gets the test harness, and neither bin/ nor lib/.
sub fails_over ($release) {
    my $root = _with_mha( $release, qw(iproute2 mariadb-client mariadb-server-core nftables openssh-server) );
    _install_over_mha( $release, $root );
    $root->must( 'tar -x -C /opt masterha/t/lib masterha/xt/installed.t', input => $release->archive->filename );
    says $root, 'the installed commands fail over',
        'cd / && MASTERHA_TEST_BIN=/usr/bin prove /opt/masterha/xt/installed.t', qr/^Result: PASS$/m;
    return;
}

# Our dependencies are only downloaded, so that the install itself needs no network.
sub _with_mha ( $release, @packages ) {
    my ($needs) = $release->text('debian/control') =~ /^Package: masterha-manager\n.*?^Depends:(.*?)^(?=\S)/ms;
    my @needs = grep { !/\Amasterha/ } $needs =~ /(?:\A|,)\s*([a-z][\w.+-]+)/g;
    return Packaging::Root->minimal->with_packages( 'mha4mysql-manager', @packages )
        ->prepared_by("$INSTALL --download-only @needs && cp -a /var/cache/apt/archives /var/cache/kept")
        ->copy( '/packages' => $release->debs );
}

# autoremove takes away what only MHA had asked for, which would hide a dependency that we forgot.
sub _install_over_mha ( $release, $root ) {
    says $root, 'MHA is installed', 'masterha_manager --version', qr/ version 0[.]5\d/;
    succeeds $root, 'one install replaces it',
        "cp /var/cache/kept/*.deb /var/cache/apt/archives && $INSTALL $OURS && apt-get -q autoremove -y";
    says $root, 'both packages', $LIST, "masterha-manager\nmasterha-node\n";
    commands_run $root, 'the commands are ours', q{}, $release->version, $release->commands;
    return;
}

sub _has_manuals ( $release, $root ) {
    my @commands = $release->commands;
    says $root, 'every command has a manual and completion', <<~"END", q{};
        for command in @commands; do
            man 1 \$command | grep -c "^ *\$command - " >/dev/null || echo "no manual: \$command"
            bash -c ". /usr/share/bash-completion/bash_completion; __load_completion \$command; complete -p \$command" >/dev/null
        done
        END
    my @docs = $release->files(qw(README.md docs));
    succeeds $root, 'the docs are there', "cd /usr/share/doc/masterha-manager && ls @docs examples/conf/app1.cnf";
    return;
}

sub _has_units ( $release, $root ) {
    my @units = map { basename($_) =~ s/@/\@app1/r } $release->files('samples/systemd');
    says $root, 'systemd-analyze finds no fault in the units', "systemd-analyze verify --man=yes @units", q{};
    says $root, 'they can be enabled',                         <<~'END', qr/\A(?:enabled\n){3}\z/;
        set -- masterha-manager@app1 masterha-manager masterha-purge-relay-logs.timer
        systemctl -q enable "$@" && systemctl is-enabled "$@" && systemctl -q disable "$@"
        END
    return;
}

sub _completes ($root) {
    says $root, 'a flag completes', <<~'END', "--master_state=\n";
        . /usr/share/bash-completion/completions/masterha_master_switch
        COMP_LINE='masterha_master_switch --master_s' COMP_POINT=33 _masterha_master_switch || true
        echo "${COMPREPLY[@]}"
        END
    return;
}

sub _rotates ($root) {
    says $root, "logrotate rotates a manager's log, and keeps it private",
        q{logrotate --force /etc/logrotate.d/masterha-manager && cd /var/log/masterha/app1 && stat -c '%n %a' *},
        "manager.log 600\nmanager.log.1 600\n";
    return;
}

1;
