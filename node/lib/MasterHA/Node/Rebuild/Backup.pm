package MasterHA::Node::Rebuild::Backup;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(first);

use MasterHA::Node::Clock      qw(now);
use MasterHA::Node::Frame      qw(CHUNK_SIZE);
use MasterHA::Node::PrivateDir qw(write_all);
use MasterHA::Node::Rebuild::Program;

our @EXPORT_OK = qw(find_tools send_backup receive_backup prepare_backup);

# mariadb-backup, from a donor's host to the directory of a copy.

use constant { F_SETPIPE_SZ => 1031, PIPE_SIZE => 1024 * 1024 };

# mbstream exits with 0 when it cannot create a file, and unpacks no further.
my %UNPACKING = ( fails_with => qr/mbstream: / );

my %NAMES = ( backup => [qw(mariadb-backup mariabackup)], unpack => ['mbstream'] );

# Returns their paths, as { backup, unpack }.
sub find_tools ($bindir) {
    my @dirs = ( $bindir // (), grep { m{\A/} } split /:/, $ENV{PATH} // q{} );
    my %paths;
    for my $tool ( sort keys %NAMES ) {
        my @paths = map {
            my $dir = $_;
            map { "$dir/$_" } $NAMES{$tool}->@*
        } @dirs;
        $paths{$tool} = ( first { -f && -x } @paths )
            // die "$NAMES{$tool}[0] is not in "
            . join( ':', @dirs )
            . "; install mariadb-backup, or set client_bindir\n";
    }
    return \%paths;
}

# Takes { bindir, logins, is_replica }. The stream goes to the command { through }, or else to the manager.
# Each login is a set of client options, and is tried in turn.
sub send_backup ( $arguments, $channel ) {
    my @refusals;
    for my $login ( $arguments->{logins}->@* ) {
        return {} if eval { _send( $arguments, $login, $channel ); 1 };
        die $@ if $@ !~ /Failed to connect|missing required privilege|Access denied|Insufficient privileges/;
        push @refusals, $@ =~ s/\n\z//r;
    }
    die "$refusals[0]. Let that account log in from this host, with RELOAD, PROCESS, LOCK TABLES, BINLOG MONITOR "
        . "and SLAVE MONITOR\n";
}

sub receive_backup ( $tools, $dir, $channel ) {
    my ( $reader, $writer ) = _pipe();
    my $unpack =
        MasterHA::Node::Rebuild::Program->start( [ $tools->{unpack}, '-x', '-C', $dir ], stdin => $reader, %UNPACKING );
    undef $reader;
    while ( defined( my $chunk = $channel->read_data ) ) { write_all( $writer, $chunk ) or last }
    undef $writer;
    return $unpack->finish($channel);
}

sub prepare_backup ( $tools, $dir, $channel ) {
    return MasterHA::Node::Rebuild::Program->start( [ $tools->{backup}, '--prepare', "--target-dir=$dir" ] )
        ->finish($channel);
}

# Not --safe-slave-backup: that stops the donor's applier, and leaves it so when it is killed.
sub _send ( $arguments, $login, $channel ) {
    my ( $reader, $writer ) = _pipe();
    my @command = (
        find_tools( $arguments->{bindir} )->{backup},
        qw(--defaults-file=/dev/stdin --backup --stream=xbstream --target-dir=/tmp),
        $arguments->{is_replica} ? '--slave-info' : ()
    );
    my $backup = MasterHA::Node::Rebuild::Program->start( \@command, stdin => _option_file($login), stdout => $writer );
    undef $writer;
    return _relay( $reader, $channel ) && $backup->finish($channel) if !$arguments->{through};

    # Whichever fails first takes the other along, so both have their say.
    my $ssh = MasterHA::Node::Rebuild::Program->start( $arguments->{through}, stdin => $reader, %UNPACKING );
    undef $reader;
    $_->wait($channel) for $backup, $ssh;
    my @complaints = map { $_->complaint // () } $backup, $ssh;
    die join( '; ', @complaints ) . "\n" if @complaints;
    return;
}

sub _relay ( $reader, $channel ) {
    vec( my $bits = q{}, fileno $reader, 1 ) = 1;
    my $reported = now();
    while (1) {
        if ( now() - $reported > MasterHA::Node::Rebuild::Program->TICK_SECONDS ) {
            $channel->progress;
            $reported = now();
        }
        next if select( my $ready = $bits, undef, undef, MasterHA::Node::Rebuild::Program->TICK_SECONDS ) < 1;
        my $read = sysread( $reader, my ($chunk), CHUNK_SIZE ) // die "cannot read the backup: $!\n";
        last if !$read;
        $channel->send_data($chunk);
    }
    return 1;
}

# It has no name, so the password is in no process list and is left nowhere.
sub _option_file ($login) {
    state $escape = { "\n" => '\n', "\r" => '\r', q{"} => q{\"}, q{\\} => q{\\\\} };
    my %options = ( user => scalar getpwuid $>, %$login );
    open my $file, '+>', undef or die "cannot make a temporary file: $!\n";
    my $text = join q{}, "[client]\n",
        map { qq{$_="} . $options{$_} =~ s/([\n\r"\\])/$escape->{$1}/gr . qq{"\n} } sort keys %options;
    write_all( $file, $text ) or die "cannot write a temporary file: $!\n";
    return $file;
}

sub _pipe () {
    pipe my $reader, my $writer or die "cannot make a pipe: $!\n";
    fcntl $writer, F_SETPIPE_SZ, PIPE_SIZE;
    return $reader, $writer;
}

1;
