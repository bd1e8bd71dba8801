package Packaging::Rpm;
use v5.26;
use warnings;
use experimental 'signatures';

# Built with Debian's rpm, which knows nothing of what is installed: hence --nodeps. Its script that compresses
# manuals needs bash, which RHEL's sh is.

use Packaging::Checks qw(commands_run says succeeds);
use Test::More;

my @USER = ( as_user => 1 );
my $RPMS = '/home/dba/rpmbuild/RPMS/noarch';

sub builds ($release) {
    my $root = $release->unpacked_in( $release->tools );
    $root->must( <<~'END', @USER );
        cd masterha && perl Makefile.PL && make dist
        rpmbuild -ta --nodeps --without check --define '__os_install_post bash /usr/lib/rpm/brp-compress' MasterHA-*.tar.gz
        END
    says $root, 'rpmlint has no complaint',
        "rpmlint --config masterha/rpm/rpmlint.toml $RPMS/*.rpm rpmbuild/SRPMS/*.rpm",
        qr/ 0 errors, 0 warnings/, @USER;
    _requires( $release, $root, manager => qw(bin lib) );
    _requires( $release, $root, node    => qw(node/bin node/lib) );
    _replaces_mha( $release, $root );
    return;
}

# RHEL has a package for nearly every core module, so each one that the code loads has to be named.
sub _requires ( $release, $root, $package, @directories ) {
    my $packages = $package eq 'node' ? "$RPMS/masterha-node-*" : "$RPMS/*";
    my %required = map { $_ => 1 } $root->must("rpm -qp --requires $packages") =~ /perl\(([\w:]+)\)/g;

    # These two may have to come from CPAN, where rpm does not see them, so they can only be recommended.
    $required{$_} = 1 for $root->must("rpm -qp --recommends $packages") =~ /perl\((File::BOM|Text::Levenshtein)\)/g;
    my %loaded = map { $_ => 1 }
        map { $release->text($_) =~ s/^__END__\n.*//msr =~ /^\s*(?:use|require) +((?!v5)[A-Za-z][\w:]*)(?=[\s;])/mg }
        $release->files(@directories);
    is_deeply [ sort grep { !$required{$_} && !/\A(?:MasterHA|MHA|Mojo)/ } keys %loaded ], [],
        "masterha-$package requires every module that it loads";
    my @names = grep { $_ ne 'DBD::MariaDB' && !/\A:/ } sort keys %required;
    says $root, 'none that does not exist', qq{perl -le 'eval "require \$_" or print for \@ARGV' @names}, q{};
    is_deeply [ sort grep { /\AMojo/ || $package eq 'node' && /\A(?:Moo|Type|Log::)/ } keys %required ], [],
        'and none that it can do without';
    return;
}

# The stand-ins have the names of MHA's packages, and some of their paths.
sub _replaces_mha ( $release, $root ) {
    $root->must( <<~'END' );
        stand_in() {
            printf '%s\n' "Name: mha4mysql-$1" 'Version: 0.58' 'Release: 0.el7' 'Summary: -' 'License: -' 'BuildArch: noarch' \
                "$2" %description %install "install -D /dev/null %{buildroot}$3" "install -D /dev/null %{buildroot}$4" \
                %files "$3" "$4" >$1.spec
            rpmbuild --quiet -bb $1.spec
        }
        stand_in node '' /usr/bin/purge_relay_logs /usr/share/perl5/vendor_perl/MHA/NodeUtil.pm
        stand_in manager 'Requires: mha4mysql-node' /usr/bin/masterha_manager /usr/share/perl5/vendor_perl/MHA/DBHelper.pm
        rpm -i --force-debian rpmbuild/RPMS/noarch/*.rpm
        END
    says $root, "one upgrade replaces MHA's packages",
        "rpm -U --force-debian --nodeps $RPMS/*.rpm && rpm -V --nodeps -a && rpm -qa --qf '%{name}\\n' | sort",
        "masterha-manager\nmasterha-node\n";
    commands_run $root, 'the commands run', 'export PERL5LIB=/usr/share/perl5/vendor_perl', $release->version,
        $release->commands;
    for my $package (qw(manager node)) {
        my @commands = $package eq 'node' ? $release->node_commands : $release->manager_commands;
        my %has      = map { s/[.]gz\z//r => 1 } split /\n/, $root->must("rpm -ql masterha-$package");
        my @wanted = map { ( "/usr/bin/$_", "/usr/share/man/man1/$_.1", "/usr/share/bash-completion/completions/$_" ) }
            @commands;
        is_deeply [ grep { !$has{$_} } @wanted ], [], "masterha-$package has its commands, manuals and completion";
    }
    succeeds $root, 'erasing them leaves nothing', <<~'END';
        rpm -e --force-debian masterha-manager masterha-node
        test -z "$(find /etc /usr -ipath '*masterha*')"
        END
    return;
}

1;
