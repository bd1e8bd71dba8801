package Packaging::Readme;
use v5.26;
use warnings;
use experimental 'signatures';

# The README's two commands, for a newcomer who has a bare Debian with git (which brings Perl) and sudo.

use Packaging::Checks qw(says succeeds);
use Packaging::Root;
use Test::More;

my @NEWCOMER = ( as_user => 1, network => 1 );

sub runs_demo ($release) {
    my $root   = _newcomers_root( $release, 'samples/demo' );
    my $output = succeeds $root, 'samples/demo', 'cd masterha && samples/demo', @NEWCOMER;
    like $output, qr/^[1-9]\d* acknowledged, 0 lost, 0 duplicated$/m, 'it loses nothing';
    note $output =~ s/\A.*^(?=Starting three)//msr;
    return _leaves_no_service($root);
}

sub runs_tests ( $release, @files ) {
    my $root   = _newcomers_root( $release, 't/run' );
    my $output = succeeds $root, join( q{ }, 't/run', @files ), "cd masterha && t/run @files", @NEWCOMER;
    like $output, @files ? qr/^Result: PASS$/m : qr/^All passed$/m, 'it passes';
    note $output =~ /^(?:Skipping|Files=|Lint:|.* skipped: ).*\n/mg;
    return _leaves_no_service($root);
}

sub _newcomers_root ( $release, $command ) {
    like $release->text('README.md'), qr/^ *\Q$command\E(?: +#.*)?$/m, "the README says to run $command";
    my $root = Packaging::Root->minimal->with_packages(qw(git sudo))
        ->prepared_by(q{echo 'dba ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/dba && rm -r /var/lib/apt/lists/*});
    return $release->unpacked_in($root);
}

sub _leaves_no_service ($root) {
    return says $root, 'and installs no server that would start',
        q{find /etc/init.d /etc/systemd -regextype egrep -regex '.*/(ssh|mariadb|mysql|haproxy|prometheus|pacemaker|corosync)[^/]*'},
        q{};
}

1;
