package MasterHA::Node::Fence::Build;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

use MasterHA::Node::Child   qw(run_program);
use MasterHA::Node::Process qw(process_owner);

our @EXPORT_OK = qw(build_of);

use constant HELP_TIMEOUT => 10;

# With no option file and a data directory that cannot exist, the help touches nothing.
my @HELP = qw(--no-defaults --datadir=/proc/self/none --verbose --help);

# The option { files } and { groups } that a running server's binary reads, and its { version }, as 80400. They
# differ between packages of the same version, so the binary is asked, once for each session. Dies if it will not say.
sub build_of ( $pid, $launch ) {
    state %known;
    open my $binary, '<', "/proc/$pid/exe" or die "cannot open the binary of process $pid: $!\n";
    my ( $device, $inode, $owner, $changed ) = ( stat $binary )[ 0, 1, 4, 10 ];
    return $known{"$device:$inode:$changed"} //= do {
        my %environment = map { $_ => $launch->{environment}{$_} // '' } 'LD_LIBRARY_PATH';
        my $user        = process_owner($pid) // die "process $pid has gone\n";
        my $build       = _ask( $binary, \%environment, $user->@{qw(uid gid)} );

        # A server that root starts may keep its libraries where its own user cannot read them.
        $build //= _ask( $binary, {}, 0, 0 )
            if $> == 0 && $owner == 0 && $launch->{program} =~ m{/(?:mysqld|mariadbd)\z};
        $build // die "$launch->{program} --verbose --help does not say which option files it reads\n";
    };
}

# The binary may belong to the server's user, so it runs with no more rights than the server has.
sub _ask ( $binary, $environment, $uid, $gid ) {
    my $prepare = sub () {
        %ENV = %$environment;    ## no critic (RequireLocalizedPunctuationVars)
        chdir '/';
        return if $> != 0;
        $) = "$gid $gid";        ## no critic (RequireLocalizedPunctuationVars)
        POSIX::setgid($gid) and POSIX::setuid($uid) or die "cannot become uid $uid: $!\n";
    };
    my $help = run_program( HELP_TIMEOUT, [ '/proc/self/fd/' . fileno $binary, @HELP ], $prepare )->{output};
    my ( $files, $groups ) = $help =~ /^Default options are read .*\n(.*)\nThe following groups are read: (.*)/m
        or return undef;
    my @version = $help =~ /\bVer ([0-9]+)[.]([0-9]+)[.]([0-9]+)/;
    return {
        files   => [ split ' ', $files ],
        groups  => [ split ' ', $groups ],
        version => @version ? 0 + sprintf( '%d%02d%02d', @version ) : 0,
    };
}

1;
