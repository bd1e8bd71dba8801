package MasterHA::Hook::Notify::Sender;
use MasterHA::Class;

# Calls event_script for each event, one at a time and oldest first, until its announcer has gone and none is left.
# Events wait as files, so that several processes keep one order and a kill loses none. On a full disk they wait here.

use Cpanel::JSON::XS ();
use Encode           ();
use Fcntl            qw(:flock);
use IO::Handle;
use List::Util qw(max uniq);
use MasterHA::Hook::Process;
use MasterHA::Hook::Scripts    qw(hook_environment mask_passwords);
use MasterHA::Json             qw(decode_bytes);
use MasterHA::Node::PrivateDir qw(private_dir read_file replace_file write_all);
use Types::Standard            qw(Bool FileHandle HashRef Int Str);

use constant { POLL_SECONDS => 0.01, LATER_SECONDS => 1, MOST_EVENTS => 1000, MAX_MESSAGE_BYTES => 256_000 };

my $JSON = Cpanel::JSON::XS->new->latin1->canonical;

has socket    => ( is => 'ro', isa => FileHandle, required => 1 );
has directory => ( is => 'ro', isa => Str,        required => 1 );
has log       => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# The newest message says how to call the script, since the config may have changed.
has _how      => ( is => 'rw', isa => HashRef );
has _unsaved  => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _stuck    => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _last_id  => ( is => 'rw', isa => Int,     default => 0 );
has _is_alone => ( is => 'rw', isa => Bool,    default => 0 );

sub run ($self) {
    until ( $self->_is_alone ) {
        $self->_listen(undef);
        $self->_call_next || $self->_listen(POLL_SECONDS) while $self->_how && $self->_waiting;
    }
    return;
}

sub _listen ( $self, $seconds ) {
    return if !$self->_has_message($seconds);
    recv $self->socket, my $bytes, MAX_MESSAGE_BYTES, 0;
    return $self->_is_alone(1) if !length $bytes;
    my ( $json, $time, $reason ) = split /\n/, $bytes, 3;
    $self->_has_message(LATER_SECONDS) if defined $reason;
    my $event = $self->_how( decode_bytes($json) )->{event} or return;
    @$event{qw(reason text)} = ( $reason, "$event->{text}: $reason." ) if defined $reason;
    $self->_last_id( max( int( $time * 1e6 ), $self->_last_id + 1 ) );
    return $self->_keep( { %$event, time => int $time, id => sprintf( '%017d-%d', $self->_last_id, $$ ) } );
}

sub _has_message ( $self, $seconds ) {
    vec( my $watched = q{}, fileno $self->socket, 1 ) = $self->_is_alone ? 0 : 1;
    return select( $watched, undef, undef, $seconds ) > 0;
}

sub _keep ( $self, $event ) {
    my $name = "$event->{id}.$event->{event}";
    my $text = Encode::encode( 'UTF-8', Encode::decode( 'UTF-8', $JSON->encode($event) ) ) . "\n";
    my $fill = sub ( $file, $ ) { write_all( $file, $text ) && close $file };
    $self->_unsaved->{$name} = $text if !$self->_has_directory || !replace_file( $self->_path($name), $fill );

    my @names = $self->_waiting;
    return if @names <= MOST_EVENTS;
    $self->log->error("event_script is too far behind, so it misses the event $names[1].");
    return $self->_forget( $names[1] );    # the oldest is being sent
}

sub _waiting ($self) {
    my @names = keys %{ $self->_unsaved };
    if ( $self->_has_directory && opendir my $directory, $self->directory ) {
        push @names, grep { /\A\d+-\d+[.]\w+\z/a && !$self->_stuck->{$_} } readdir $directory;
    }
    @names = sort( uniq(@names) );
    return @names;
}

# False while another process is calling the script.
sub _call_next ($self) {
    my $turn;
    return !!0 if open( $turn, '<', $self->directory ) && !flock( $turn, LOCK_EX | LOCK_NB ) && $!{EWOULDBLOCK};
    my ($name) = $self->_waiting or return !!1;
    my $text = $self->_unsaved->{$name} // read_file( $self->_path($name) );
    $self->_call( $name =~ s/.*[.]//r, $text ) if length $text;
    $self->_forget($name);
    return !!1;
}

sub _call ( $self, $event, $text ) {
    my ( $how, $log ) = ( $self->_how, $self->log );
    $log->info( "Executing event_script for $event: " . mask_passwords( $how->{command} ) );
    pipe my $input, my $feed or die "cannot make a pipe: $!\n";
    my $process = MasterHA::Hook::Process->new(
        %$how{qw(command timeout)},
        environment   => { hook_environment( %{ $how->{facts} }, event => $event ) },
        stdin         => $input,
        in_background => 1,
        map { $_ => $log->handle // \*STDERR } qw(stdout stderr),
    )->start;
    $feed->blocking(0);
    my $meanwhile = sub () {
        substr $text, 0, syswrite( $feed, $text ) // 0, q{} if $feed;
        undef $feed if !length $text;
        $self->_listen(POLL_SECONDS);
    };
    my $result = $process->wait($meanwhile);
    return $result->is_ok || $log->error( "event_script for $event " . $result->text );
}

# One that cannot be removed would be sent for ever.
sub _forget ( $self, $name ) {
    my $path = $self->_path($name);
    return if defined( delete $self->_unsaved->{$name} ) || unlink($path) || $!{ENOENT};
    $self->log->error("Cannot remove $path: $!. Check manager_workdir and its disk.");
    return $self->_stuck->{$name} = 1;
}

sub _has_directory ($self) {
    return eval { private_dir($_) for $self->directory =~ s{/[^/]+\z}{}r, $self->directory; 1 };
}

sub _path ( $self, $name ) {
    return $self->directory . "/$name";
}

1;
