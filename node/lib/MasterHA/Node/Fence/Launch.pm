package MasterHA::Node::Fence::Launch;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(first);

use MasterHA::Node::Process qw(process_owner read_proc);
use MasterHA::Node::Spawn   qw(run_program);

our @EXPORT_OK = qw(launch_of program_of parse_option build_of);

# The only options that the fence looks at. No other is kept, so no password is either.
my %NAME_OF = (
    (
        map { $_ => $_ }
            qw(port datadir daemonize read_only super_read_only event_scheduler init_file persisted_globals_load)
    ),
    ( map { $_ => 'skip_replica_start' } qw(skip_slave_start skip_replica_start) ),
);
my @ENVIRONMENT = qw(HOME MARIADB_HOME MYSQL_HOME MYSQL_GROUP_SUFFIX PWD LD_LIBRARY_PATH);

use constant HELP_TIMEOUT => 10;

# With no option file and a data directory that cannot exist, the help touches nothing.
my @HELP = qw(--no-defaults --datadir=/proc/self/none --verbose --help);

# How a mysqld was started: { program, environment, defaults (which files to read), options, only_prints }.
# Undef if it is gone, or in the middle of an exec.
sub launch_of ($pid) {
    my ( undef, @words ) = split /\0/, read_proc("$pid/cmdline") || return undef;
    my %environment = map { /\A([^=]+)=(.*)/s } split /\0/, read_proc("$pid/environ") // '';

    my %defaults;
    while ( @words && $words[0] =~ /\A--(no-defaults|defaults-(?:file|extra-file|group-suffix))(?:=(.*))?\z/s ) {
        $defaults{$1} = $2 // 1;
        shift @words;
    }
    return {
        program     => program_of($pid),
        environment => { map { exists $environment{$_} ? %environment{$_} : () } @ENVIRONMENT },
        defaults    => \%defaults,
        options     => [ _command_line_options(@words) ],
        only_prints => ( first { /\A(?:--help|--version|--print-defaults|--validate-config|-[?V])\z/ } @words ) ? 1 : 0,
    };
}

# The binary's path, also after an upgrade has replaced it. Undef, with $! set, if we may not look.
sub program_of ($pid) {
    my $path = readlink("/proc/$pid/exe") // return undef;
    return $path =~ s/ \(deleted\)\z//r;
}

# [ name, value ] with the spellings undone (dashes, loose-, skip-, a bare switch), or nothing if it is of no interest.
sub parse_option ( $word, $value ) {
    my $name = lc( $word =~ tr/-/_/r ) =~ s/\Aloose_//r;
    return [ $name, 'ON' ] if $name eq 'init_slave';    # its text may be confidential
    if ( my $known = _known_name($name) ) { return [ $known, $value // 'ON' ] }

    my ( $prefix, $rest ) = $name =~ /\A(skip|disable|enable)_(.+)/ or return;
    my $known = _known_name($rest) // return;
    return [ $known, ( $prefix eq 'enable' xor ( $value // '' ) eq '0' ) ? 'ON' : 'OFF' ];
}

# MariaDB takes any unique prefix of a name.
sub _known_name ($name) {
    return $NAME_OF{$name} if length $name < 6;
    my $full = first { !index $_, $name } sort keys %NAME_OF;
    return $full && $NAME_OF{$full};
}

sub _command_line_options (@words) {
    my @options;
    while ( defined( my $word = shift @words ) ) {
        $word = '--daemonize' if $word eq '-D';
        $word = '--datadir' . ( length $1 ? "=$1" : '' ) if $word =~ /\A-h(.*)/s;
        my ( $name, $value ) = $word =~ /\A--([^=]+)(?:=(.*))?\z/s or next;
        $value //= shift @words if $name =~ /\A(?:datadir|init.file)\z/;
        push @options, parse_option( $name, $value );
    }
    return @options;
}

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
