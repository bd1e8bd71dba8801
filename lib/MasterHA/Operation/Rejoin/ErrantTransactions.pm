package MasterHA::Operation::Rejoin::ErrantTransactions;
use MasterHA::Class;

use Fcntl                    qw(O_CREAT O_TRUNC O_WRONLY);
use MasterHA::Error          qw(attempt error_kind error_text fail);
use MasterHA::Node::Position qw(position_text);
use MasterHA::Report::Paste  qw(rejoin_line);
use POSIX                    qw(strftime);
use Types::Standard          qw(Bool HashRef);

# Finds, saves and lists the transactions that only this server has. %which goes to the node's list_transactions.

use constant { LISTED => 20, DIVERGED => 2 };

has target => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::ServerState', required => 1 );
has saves => ( is => 'lazy', isa => Bool, builder => sub ($self) { !$self->target->is_dry_run } );

# By the report: { count, lines, path }, and the { problem } if there may be more.
has found => ( is => 'rwp', isa => HashRef );

# Dies unless the logs could be read far enough to tell.
sub count ( $self, $source, %which ) {
    return $self->_survey( $source, \%which )->{transactions};
}

# Likewise.
sub bytes ( $self, $source, %which ) {
    my $found = $self->_survey( $source, \%which );
    return $found->{transactions} && $found->{bytes};
}

# As { time, server_id, gtid }; undef if there is none.
sub oldest ( $self, $source, %which ) {
    return $self->_list( $source, \%which, undef )->{list}[0];
}

sub require_none ( $self, $why, $source, %which ) {
    my $count;
    my $error = attempt { $count = $self->count( $source, %which ) };
    $self->refuse_unread( $source, $error ) if $error;
    return $count ? $self->report( $why, $source, %which ) : ();
}

# Where the host has answered, it is the logs that are at fault, and waiting cures nothing.
sub refuse_unread ( $self, $source, $error ) {
    my $advice = error_kind($error) eq 'node' ? '. ' . $self->how_to_rebuild : q{};
    return $self->target->refuse(
        'nothing can be proved without ' . $source->label . ': ' . error_text($error) . $advice );
}

# Always dies.
sub report ( $self, $why, $source, %which ) {
    my @lines;
    my $error = attempt { @lines = $self->_save_and_list( $source, \%which ) };
    $self->_set_found( $error ? { problem => error_text($error) } : { %{ $self->found }, lines => \@lines } );
    return $self->diverged( $why,
        $error ? 'Its extra transactions could not be saved: ' . error_text($error) : @lines );
}

sub diverged ( $self, $why, @lines ) {
    my $target = $self->target;
    fail(
        join( "\n",
            $target->label . " has diverged: $why.",
            @lines,
            $target->snapshot->is_writable ? 'It is still writable. Keep clients away from it.' : (),
            $self->how_to_rebuild . '.' ),
        kind      => 'diverged',
        exit_code => DIVERGED
    );
}

sub how_to_rebuild ($self) {
    my $target = $self->target;
    return
          'To rebuild it: '
        . rejoin_line( $target->cluster->config, map { $target->config->$_ } qw(hostname port) )
        . ' --rebuild';
}

sub _survey ( $self, $source, $which ) {
    my $found = $self->_list( $source, $which, undef );
    fail( $found->{problem}, kind => 'node' ) if $found->{problem} && !$found->{transactions};
    return $found;
}

sub _save_and_list ( $self, $source, $which ) {
    my ( $found, $path ) =
        $self->saves ? $self->_save( $source, $which ) : $self->_list( $source, $which, undef );
    my ( $count, @problem ) =
        ( $found->{transactions}, $found->{problem} ? "There may be more: $found->{problem}" : () );
    $self->_set_found( { count => $count, path => $count ? $path : undef, %$found{problem} } );
    return ucfirst $source->label . ' hold no extra transaction to save.', @problem if !$count;
    return sprintf( '%d extra transaction%s in %s:', $count, $count == 1 ? q{} : 's', $source->label ),
        ( map { _line($_) } @{ $found->{list} } ), $count > LISTED ? '  and ' . ( $count - LISTED ) . ' more' : (),
        @problem,
        defined $path
        ? "Saved in $path. Read that with mysqlbinlog -vv, and repeat on the master what you want to keep."
        : ();
}

# The name comes from the content, too late for replace_file: a repeated run adds no copy, and overwrites nothing else.
sub _save ( $self, $source, $which ) {
    my $config = $self->target->config;
    my $stem   = $self->target->state->directory('diverged') . '/' . join '_', $config->hostname =~ s/[^\w.-]/_/gar,
        $config->port;
    my $found = $self->_list( $source, $which, "$stem.part" );
    my $path  = "${stem}_" . substr( $found->{md5}, 0, 8 ) . '.binlog';
    $found->{transactions} ? rename "$stem.part", $path : unlink "$stem.part"
        or fail( "Cannot write $path: $!", kind => 'disk' );
    return $found, $path;
}

sub _list ( $self, $source, $which, $path ) {
    my $name = $path // '/dev/null';
    sysopen my $file, $name, O_WRONLY | O_CREAT | O_TRUNC, oct 600
        or fail( "Cannot write $name: $!", kind => 'disk' );
    my $found = $source->call(
        list_transactions => { logs => $source->logs, limit => LISTED, %$which },
        into              => $file,
        on_progress       => sub (@) { $self->target->guard->check }
    );
    ( !defined $path || $file->sync ) and close $file or fail( "Cannot write $name: $!", kind => 'disk' );
    return $found;
}

sub _line ($entry) {
    return join q{  }, q{}, strftime( '%F %T', localtime $entry->{time} ),
        $entry->{gtid} // position_text( $entry->{position} ),
        $entry->{summary} =~ tr/\x00-\x1f\x7f/ /r;
}

1;
