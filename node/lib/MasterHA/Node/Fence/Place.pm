package MasterHA::Node::Fence::Place;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(any uniq);

use MasterHA::Node::Fence::Check qw(fence_problems);
use MasterHA::Node::Fence::File;
use MasterHA::Node::Fence::OptionFiles qw(USUAL_FILES group_suffix);
use MasterHA::Node::Fence::Start;

our @EXPORT_OK = qw(choose_place file_at files_in_place);

# Where the fence file of one server goes, and where it may be found.

use constant { NAME => 'zz-masterha', UNREAD_NAME => 'masterha-fence.txt' };

# Returns the file, and what keeps it from working. Without an override there is a file only if it works.
sub choose_place ( $identity, $override ) {
    if ( length $override ) {
        my $file = file_at( $identity, $override );
        return $file, fence_problems( $identity, $file );
    }
    my $start = eval { _start($identity) } // return undef,
        'cannot tell how the server would start: ' . $@ =~ s/\n\z//r;
    my ( @problems, %is_tried );
    for my $file ( files_in_place($identity), map { file_at( $identity, $_, $start ) } _places( $identity, $start ) ) {
        next if $is_tried{ $file->path }++;
        my @own = fence_problems( $identity, $file ) or return $file;
        @problems = @own if !@problems;
    }
    return undef, @problems, _advice($identity);
}

sub file_at ( $identity, $path, $start = undef ) {
    return MasterHA::Node::Fence::File->new($path) if !$identity;
    $start //= eval { _start($identity) };
    return MasterHA::Node::Fence::File->new(
        $path,
        $identity->%{qw(build datadir)},
        group_suffix       => group_suffix( $identity->{launch} ),
        has_init_slave     => $start && $start->has_own('init_slave'),
        is_unread          => $path eq _unread_path($identity),
        may_make_directory => any { $_ eq $path } USUAL_FILES,
    );
}

# Every file of ours that the server reads, whatever its name; and those of @paths that are there.
sub files_in_place ( $identity, @paths ) {
    my $start = $identity && eval { _start($identity) };
    push @paths, $start ? $start->files_with('read_only') : (), $identity ? _unread_path($identity) : ();
    my @files = map { file_at( $identity, $_, $start ) } uniq grep { length } @paths;
    return grep { $_->is_present && !$_->is_another_servers } @files;
}

# The best first.
sub _places ( $identity, $start ) {
    my ( $name, $build, $defaults ) = ( _name($identity), $identity->{build}, $identity->{launch}{defaults} );
    my %is_default =
        map { $_ => 1 } $defaults->{'defaults-file'} || $defaults->{'no-defaults'} ? () : $build->{files}->@*;
    my $can_persist = ( $build->{version} // 0 ) >= 80_011 && !any { $_ eq 'mariadb' } $build->{groups}->@*;
    return (
        ( grep { m{/\Q${\ NAME }\E[^/]*\z} } reverse $start->named_by('include') ),
        ( map { s{/*\z}{/$name}r } reverse $start->named_by('includedir') ),
        ( grep { $is_default{$_} && !-e } reverse USUAL_FILES ),
        $can_persist ? _unread_path($identity) : (),
    );
}

sub _advice ($identity) {
    my $options = $identity->{launch}{defaults}{'defaults-file'} // ( grep { -e } USUAL_FILES )[-1] // '/etc/my.cnf';
    my $path    = ( $options =~ s{[^/]*\z}{}r ) . NAME . "-$identity->{port}.cnf";
    return "no place for the fence file works. End $options, or a file that only this server reads, "
        . "with the line '!include $path', and let ssh_user write in that directory";
}

sub _name ($identity) {
    return NAME . group_suffix( $identity->{launch} ) =~ s/[^\w@.-]/_/gar . '.cnf';
}

sub _unread_path ($identity) {
    return "$identity->{datadir}/" . UNREAD_NAME;
}

sub _start ($identity) {
    return MasterHA::Node::Fence::Start->new( $identity->%{qw(launch build)} );
}

1;
